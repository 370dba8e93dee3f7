// The calls that are open on the gRPC side: how many they are, what they hold, and which wait for their
// clients.
#pragma once

#include <atomic>
#include <list>
#include <mutex>
#include <thread>

#include "base/clock.h"
#include "server/byte_budget.h"
#include "server/limits.h"

namespace fuseline::rpc {

// Thread-safe.
class OpenCalls {
 public:
  class Member {
   public:
    // The next step is the client's: to send its request, or to read a reply.
    void begin_waiting() { waiting_since_.store(Clock::real().now(), std::memory_order_relaxed); }
    void end_waiting() { waiting_since_.store(kNoDeadline, std::memory_order_relaxed); }

   protected:
    ~Member() = default;
    // It has waited for --grpc-idle-timeout, and should end. It must not `leave` from within this.
    virtual void on_overdue() = 0;

   private:
    friend class OpenCalls;
    std::atomic<TimePoint> waiting_since_ = kNoDeadline;
    std::list<Member*>::iterator place_;
  };

  OpenCalls(const ClientLimits& limits, int max_message_bytes);

  // Every call joins, and leaves before it is destroyed. Past --max-streams, this returns why it must end
  // now.
  Status join(Member& call);
  void leave(Member& call);

  ByteBudget& budget() { return budget_; }
  // Puts a request of that size in `share`, or returns why it must be refused.
  Status admit_message(size_t bytes, ByteBudget::Share& share) const;
  const ClientLimits& limits() const { return limits_; }
  int max_message_bytes() const { return max_message_bytes_; }

 private:
  void watch(const std::stop_token& stop);

  const ClientLimits& limits_;
  const int max_message_bytes_;
  ByteBudget budget_;
  std::mutex mutex_;
  std::list<Member*> members_;
  std::jthread watchdog_;  // One for all, since a timer would add to the cost of every call.
};

}  // namespace fuseline::rpc
