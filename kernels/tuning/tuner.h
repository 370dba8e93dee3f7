// `fuseline tune`: checks the candidates of a pass's kernels, and times those that pass.
#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "kernels/include/self_check.h"
#include "kernels/tuning/database.h"

namespace fuseline::tuning {

// Only the shapes of its pass are read.
struct Workload {
  std::string name;
  Pass pass;
  std::function<DType(const DeviceInfo&)> precision = [](const DeviceInfo& device) {
    return device.precisions.front();
  };
  int most_tokens = 0;  // 0 for the batch that suits the device.
  double weight = 1;    // Its claim on the time.
};

// An autoencoder's layers see pictures of many sizes at once, so each kind of convolution is tuned in a pass
// of its own. Appends those that `workloads` lack.
void add_convolutions(const Workload& autoencoder, std::vector<Workload>& workloads);

struct TunerOptions {
  OpenBackend open;  // It is called in a child process: see `check::run_isolated`.
  BackendOptions backend;
  // Workloads share it. One that runs out of time leaves some lengths to the cost rule.
  std::chrono::duration<double> time = std::chrono::seconds(160);
  std::chrono::duration<double> hang = std::chrono::seconds(10);  // A few batches never take this long.
  std::function<void(std::string_view)> note = [](std::string_view) {};
};

// How the cost rule did in one bin: the time with its choices over the time with the tuned ones.
struct RuleScore {
  int first = 0;
  int last = 0;
  double ratio = 1;
};

struct Tuned {
  Database database;
  std::vector<RuleScore> kernels;  // For each problem and bin.
  std::vector<RuleScore> passes;   // For each workload and bin.
  int dropped = 0;                 // Candidates.
  int failed = 0;                  // Workloads that no choice of candidates ran correctly.
};

// Throws kUnsupported for a device with nothing to choose.
Tuned tune(std::span<const Workload> workloads, const TunerOptions& options);

}  // namespace fuseline::tuning
