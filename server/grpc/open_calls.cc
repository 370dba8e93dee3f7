#include "server/grpc/open_calls.h"

#include <condition_variable>
#include <utility>

#include "base/thread_pool.h"

namespace fuseline::rpc {

OpenCalls::OpenCalls(const ClientLimits& limits, int max_message_bytes)
    : limits_(limits),
      max_message_bytes_(max_message_bytes),
      budget_(limits.max_buffered_bytes),
      watchdog_([this](const std::stop_token& stop) { watch(stop); }) {}

Status OpenCalls::join(Member& call) {
  std::list<Member*> node = {&call};  // Allocated outside the lock.
  call.place_ = node.begin();
  const std::scoped_lock lock(mutex_);
  members_.splice(members_.end(), node);
  if (std::ssize(members_) <= limits_.max_streams) return {};
  return {Code::kResourceExhausted,
          text("the server has its {} open gRPC calls; retry later, or raise --max-streams",
               limits_.max_streams)};
}

void OpenCalls::leave(Member& call) {
  std::list<Member*> node;
  const std::scoped_lock lock(mutex_);
  node.splice(node.end(), members_, call.place_);
}

Status OpenCalls::admit_message(size_t bytes, ByteBudget::Share& share) const {
  // It begins with gRPC's own words, by which clients tell it from a refusal that is worth retrying.
  if (std::cmp_greater(bytes, max_message_bytes_)) {
    return {Code::kResourceExhausted,
            text("Received message larger than max ({} vs. {}); split the call, or raise --max-message-bytes",
                 bytes, max_message_bytes_)};
  }
  Status room = share.check(static_cast<int64_t>(bytes));
  if (room.ok()) share.hold(static_cast<int64_t>(bytes));
  return room;
}

void OpenCalls::watch(const std::stop_token& stop) {
  set_thread_name("grpc-watchdog");
  std::condition_variable_any sleep;
  std::unique_lock lock(mutex_);
  const Duration timeout = limits_.grpc_idle_timeout;
  while (!sleep.wait_for(lock, stop, timeout / 8, [&] { return stop.stop_requested(); })) {
    const TimePoint long_ago = Clock::real().now() - timeout;
    for (Member* call : members_) {
      if (call->waiting_since_.load(std::memory_order_relaxed) < long_ago) call->on_overdue();
    }
  }
}

}  // namespace fuseline::rpc
