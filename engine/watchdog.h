// Notices a device that has stopped answering, and ends the calls that its executor never will.
#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "kernels/include/devices.h"
#include "scheduler/scheduler.h"

namespace fuseline {

// Far beyond what the largest model takes for that many tokens on the slowest device of its kind.
Duration default_batch_timeout(DeviceKind kind, int64_t tokens);

// Thread-safe.
class Watchdog {
 public:
  struct Watch {
    ExecutorId executor = 0;
    std::string_view device;  // For the message.
    Duration limit{};
    ItemBatch batch;  // Has no entries for a warm-up.

    Duration age{};  // Since it became its executor's oldest.
    bool seized = false;
  };
  using Ticket = std::list<Watch>::iterator;

  // `on_stuck` runs on the watchdog's thread, before it fails a batch in `scheduler`.
  Watchdog(Scheduler& scheduler, std::function<void(const Status&)> on_stuck);

  Ticket watch(Watch watch);
  // Call it once for each ticket, before the batch's calls are touched again. False if it is too late: the
  // batch has been finished, and they may be gone.
  [[nodiscard]] bool release(Ticket ticket);

  // After a fault, every batch has a moment at most.
  void hurry();

 private:
  void patrol(const std::stop_token& stop);
  std::vector<Watch> seize_overdue();

  Scheduler& scheduler_;
  const std::function<void(const Status&)> on_stuck_;
  std::mutex mutex_;
  std::list<Watch> watches_;  // The oldest first.
  Duration longest_ = Duration::max();
  std::jthread thread_;  // Last, so that it is joined first.
};

}  // namespace fuseline
