// What the back ends that compute inside `submit` have in common: the order of calls, and the clock.
#pragma once

#include <chrono>
#include <optional>
#include <utility>

#include "kernels/batch_shape.h"
#include "kernels/include/backend.h"
#include "kernels/reference/host_cache.h"

namespace fuseline {

class Stopwatch {
 public:
  // Seconds since the last call, or since construction.
  double lap() {
    const auto now = std::chrono::steady_clock::now();
    return std::chrono::duration<double>(now - std::exchange(last_, now)).count();
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

class HostProgram : public Program {
 public:
  HostProgram(const Pass& pass, const Capacity& capacity) : rules_(pass, capacity) {}

  const BatchRules& rules() const { return rules_; }
  HostCache* cache() const { return dynamic_cast<HostCache*>(rules_.capacity().cache); }

  // Computes a batch that has passed the rules. The caller fills in `device_seconds` and `tokens`.
  virtual BatchResult run(const Batch& batch, const BatchShape& shape) = 0;

 private:
  BatchRules rules_;
};

// Its programs must be `HostProgram`s.
class HostBackend : public Backend {
 public:
  explicit HostBackend(DeviceInfo info) : info_(std::move(info)) {}

  const DeviceInfo& info() const final { return info_; }
  void submit(Program& program, const Batch& batch) final;
  bool finished() final { return true; }
  BatchResult wait() final;
  double replay() final;

 protected:
  // Throws kInternal if the last batch wrote outside its values.
  virtual void check_guards() const {}

 private:
  DeviceInfo info_;
  std::optional<BatchResult> result_;
  HostProgram* last_program_ = nullptr;
  Batch last_batch_;
};

}  // namespace fuseline
