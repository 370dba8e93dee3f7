// The books of one model's bounded queue: who holds how much of it, and who may have more. Not thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "base/status.h"
#include "scheduler/scheduler.h"

namespace fuseline {

class AdmissionBook {
 public:
  struct Holding {
    int64_t calls = 0;
    int64_t inputs = 0;
    int64_t bytes = 0;
  };

  AdmissionBook(std::string model, const QueueLimits& limits) : model_(std::move(model)), limits_(limits) {}

  // Records the call, or says why it is refused.
  Status enter(const Admission& call);
  void leave(const Admission& call);

  const Holding& total() const { return total_; }

 private:
  std::string model_;
  QueueLimits limits_;
  Holding total_;
  std::unordered_map<CallerId, Holding> callers_;  // Only those with a call.
};

}  // namespace fuseline
