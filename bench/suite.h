// What the benchmarks share: choosing cases, timing them as bench/peers.py does, and reporting.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "bench/bench.h"
#include "kernels/include/devices.h"

namespace fuseline {

struct BenchCase {
  std::string name;
  Work work;           // Of one copy, as peers.py counts it. 0 for a rate that is not shown.
  int sets = 1;        // How many copies of the case the pass holds, each with inputs of its own.
  bool aside = false;  // Printed, but left out of the JSON file: no peer has such a case.
};

class BenchSuite {
 public:
  // Throws for a bad pattern, device or precision, and for a JSON file that cannot be written.
  explicit BenchSuite(BenchOptions options);

  bool selects(const std::string& name) const { return selects_(name); }

  // Runs the batch on a fresh back end, prints the median of its replays, and adds it to the JSON file.
  // Returns it, in microseconds.
  double measure(const BenchCase& bench_case, const Pass& pass, const Batch& batch);
  // The same for a case that is no pass. `replay` runs it, and returns the seconds.
  double measure(const BenchCase& bench_case, const std::function<double()>& replay);
  void report(const BenchCase& bench_case, double us);

  const Device& device() const { return device_; }
  const DeviceInfo& info() const { return info_; }
  const BackendOptions& backend_options() const { return options_.backend; }
  DType precision() const { return precision_; }

  // Throws kInvalidArgument if no case was selected.
  void finish() const;

 private:
  void write_json() const;

  BenchOptions options_;
  std::function<bool(const std::string&)> selects_;
  Device device_;
  DeviceInfo info_;
  DType precision_ = DType::kF32;
  std::vector<std::string> rows_;  // JSON objects.
  bool reported_ = false;
};

}  // namespace fuseline
