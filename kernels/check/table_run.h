// `fuseline check`: cases on one device, several at a time, whatever they do to it.
#pragma once

#include <chrono>
#include <functional>
#include <span>

#include "kernels/check/cases.h"
#include "kernels/include/self_check.h"

namespace fuseline::check {

struct CaseReport {
  enum class Outcome : uint8_t { kPassed, kSkipped, kFailed };

  std::string name;
  Outcome outcome = Outcome::kPassed;
  std::string detail;  // What was wrong, or why it did not run.
  int batches = 0;
  double worst = 0;  // The largest error, as a share of its tolerance.
};

struct TableRun {
  OpenBackend open;        // It is called in a child process: see `run_isolated`.
  BackendOptions options;  // Its threads are those of the whole run.
  std::chrono::duration<double> limit = std::chrono::minutes(2);  // For a case on the device.
  // Comes first, with the device's id, name, architecture and software.
  std::function<void(const DeviceInfo&)> on_device = [](const DeviceInfo&) {};
  std::function<void(const CaseReport&)> on_case;
};

// Reports each case once, in any order. It runs in every precision of the device, and with every candidate.
void run_table(std::span<const Case> cases, const TableRun& run);

}  // namespace fuseline::check
