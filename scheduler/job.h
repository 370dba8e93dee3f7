// What the scheduler moves: jobs, their items, and batches of items.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/clock.h"
#include "base/status.h"

namespace fuseline {

using CallerId = uint64_t;  // Who shares fairly with whom, such as a hash of the connection. Any number.
using ModelId = int;        // From Scheduler::add_model.
using QueueId = int;        // From Scheduler::add_queue.
using ExecutorId = int;     // Chosen by the executors, from 0 up.

inline constexpr ExecutorId kAnyExecutor = -1;

// The room that something takes in a batch.
struct Amount {
  int64_t rows = 0;  // Tokens or patches. A batch's device time is shared among its callers by rows.
  int64_t sequences = 0;
  int64_t bytes = 0;  // Of staging memory.

  Amount operator+(const Amount& other) const {
    return {rows + other.rows, sequences + other.sequences, bytes + other.bytes};
  }
  bool fits(const Amount& budget) const {
    return rows <= budget.rows && sequences <= budget.sequences && bytes <= budget.bytes;
  }
};

// One input's run through one pass. It is never split.
struct Item {
  int64_t index = 0;  // For the job's own use: which of its inputs this is.
  Amount amount;
  uint64_t key = 0;                    // Only items with equal keys share a batch.
  ExecutorId executor = kAnyExecutor;  // Set it where an earlier step left state on one device.
};

// A place on one executor that an input keeps from one step to the next, such as its part of a KV cache.
struct HeldSlot {
  QueueId queue = 0;  // The one whose items take it.
  ExecutorId executor = 0;
  int index = 0;

  bool operator==(const HeldSlot&) const = default;
};

struct JobState;

// One call. Derive from it to hold the inputs and the results. The scheduler keeps it alive from `admit`
// until `on_done` has returned.
class Job {
 public:
  Job();
  virtual ~Job();

  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  // Runs exactly once for an admitted job, when its permit is gone, none of its items waits and no unfinished
  // batch holds one: so nothing touches the job's inputs afterwards, even if it was cancelled. `status` is
  // the first failure, or ok. It runs with no lock held, inside whichever call to the scheduler ended the
  // job, and sees all that was written before those calls. Keep it short: that is usually an executor's
  // thread.
  virtual void on_done(const Status& status) noexcept = 0;

 private:
  friend class Scheduler;
  std::unique_ptr<JobState> state_;
};

struct BatchEntry {
  Job* job = nullptr;  // Valid until the batch is finished.
  Item item;
  TimePoint enqueued;
  std::optional<HeldSlot> slot;  // What the job now holds for the item, if its queue has slots.
};

// Items of one queue and one key, within the queue's budget. An item larger than the budget comes alone.
struct ItemBatch {
  QueueId queue = 0;
  uint64_t key = 0;
  Amount total;
  std::vector<BatchEntry> entries;  // Never empty. Jobs are interleaved.
  TimePoint pulled;
  Duration estimate{};  // What fairness assumes that the batch costs, until it is finished.
};

}  // namespace fuseline
