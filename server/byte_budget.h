// The books of --max-buffered-bytes: what requests and replies hold in memory, from a call's first byte to
// its last.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/status.h"

namespace fuseline {

// Thread-safe, but a `Share` belongs to one thread at a time.
class ByteBudget {
 public:
  // One call's part. It must not outlive its budget.
  class Share {
   public:
    explicit Share(ByteBudget& budget) : budget_(budget) {}
    ~Share() { hold(0); }

    Share(const Share&) = delete;
    Share& operator=(const Share&) = delete;

    // Whether it may hold `bytes` in all; if not, kResourceExhausted. As in a queue, it must leave a quarter
    // as much free, so that small calls fit beside large ones, and alone it may hold any amount.
    Status check(int64_t bytes) const {
      const int64_t others = budget_.used_.load(std::memory_order_relaxed) - held_;
      if (others == 0 || others + bytes + bytes / 4 <= budget_.limit_) return {};
      return {
          Code::kResourceExhausted,
          text("the server has no room for a request of {} bytes beside the {} that other calls hold (limit "
               "{}); retry later, or raise --max-buffered-bytes",
               bytes, others, budget_.limit_)};
    }

    // For memory that is in use already, and so cannot be refused.
    void hold(int64_t bytes) {
      if (bytes != held_) budget_.used_.fetch_add(bytes - held_, std::memory_order_relaxed);
      held_ = bytes;
    }
    void add(int64_t bytes) { hold(held_ + bytes); }

   private:
    ByteBudget& budget_;
    int64_t held_ = 0;
  };

  explicit ByteBudget(int64_t limit) : limit_(limit) {}

  // From here on, whoever can wait should.
  bool half_used() const { return used_.load(std::memory_order_relaxed) > limit_ / 2; }

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace fuseline
