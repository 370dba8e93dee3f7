// Tells those who found a model's queue full when a call has left it, so that they need not poll.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <unordered_map>

#include "engine/info.h"

namespace fuseline {

// Each call that ends wakes one waiter, the oldest. Thread-safe.
class Vacancies {
 public:
  // Must be quick, and must not come back here. Returns false if its owner no longer waits.
  using Wake = std::function<bool()>;

  // Read it before trying the queue, and give it to `wait`.
  uint64_t count() const { return count_; }
  // Runs `wake` once: now, if a call has ended since `seen`, and otherwise in its turn.
  void wait(const ModelInfo* model, uint64_t seen, Wake wake);
  void announce(const ModelInfo* model);

 private:
  std::atomic<uint64_t> count_ = 0;
  std::atomic<int64_t> waiting_ = 0;  // While it is 0, `announce` takes no lock.
  std::mutex mutex_;
  std::unordered_map<const ModelInfo*, std::deque<Wake>> waiters_;
};

}  // namespace fuseline
