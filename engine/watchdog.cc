#include "engine/watchdog.h"

#include <algorithm>
#include <condition_variable>
#include <set>
#include <utility>

#include "base/thread_pool.h"

namespace fuseline {
namespace {

// Ages are counted in rounds and not read from a clock, so a process that was suspended finds nothing stuck.
constexpr std::chrono::milliseconds kRound(100);
constexpr std::chrono::milliseconds kLimitAfterFault(500);

}  // namespace

// 8 billion weights and 32,768 tokens make 1e15 FLOPs. That is 0.7 s a token on one core at 50 GFLOP/s, and
// 1.1 ms on a small GPU at 30 TFLOP/s. The fixed part is for paging, and for a driver that compiles a kernel.
Duration default_batch_timeout(DeviceKind kind, int64_t tokens) {
  using namespace std::chrono_literals;
  return is_gpu(kind) ? 60s + tokens * 5ms : 600s + tokens * 1000ms;
}

Watchdog::Watchdog(Scheduler& scheduler, std::function<void(const Status&)> on_stuck)
    : scheduler_(scheduler),
      on_stuck_(std::move(on_stuck)),
      thread_([this](const std::stop_token& stop) { patrol(stop); }) {}

Watchdog::Ticket Watchdog::watch(Watch watch) {
  const std::scoped_lock lock(mutex_);
  return watches_.insert(watches_.end(), std::move(watch));
}

bool Watchdog::release(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  const bool in_time = !ticket->seized;
  watches_.erase(ticket);
  return in_time;
}

void Watchdog::hurry() {
  const std::scoped_lock lock(mutex_);
  longest_ = kLimitAfterFault;
}

void Watchdog::patrol(const std::stop_token& stop) {
  set_thread_name("watchdog");
  std::mutex idle;
  std::unique_lock lock(idle);
  std::condition_variable_any alarm;
  while (!alarm.wait_for(lock, stop, kRound, [&] { return stop.stop_requested(); })) {
    for (const Watch& stuck : seize_overdue()) {
      const Status status{Code::kUnavailable,
                          text("{} is stuck: a batch of {} tokens has not ended after {} s (see "
                               "--batch-timeout); retry on another server",
                               stuck.device, stuck.batch.total.rows, to_seconds(stuck.limit))};
      on_stuck_(status);
      if (!stuck.batch.entries.empty()) scheduler_.finish(stuck.batch, {}, status);
    }
  }
}

std::vector<Watchdog::Watch> Watchdog::seize_overdue() {
  const std::scoped_lock lock(mutex_);
  std::vector<Watch> overdue;
  std::set<ExecutorId> busy;
  for (Watch& watch : watches_) {
    if (watch.seized || !busy.insert(watch.executor).second) continue;
    watch.seized = watch.age >= std::min(watch.limit, longest_);
    watch.age += kRound;
    if (watch.seized) overdue.push_back(watch);
  }
  return overdue;
}

}  // namespace fuseline
