// The waiting items that may share a batch, in the order that is fair. Not thread-safe.
//
// Both levels use fair queueing in virtual time, measured in rows: whoever would finish first if all were
// served side by side goes first. Among callers the unit is an item, so each gets the same rows a second.
// Within one caller the unit is a run of items, so its calls end one after another rather than all at the
// last moment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <unordered_map>
#include <vector>

#include "base/clock.h"
#include "scheduler/job.h"

namespace fuseline {

class Lane;

// Items that one job enqueued together. The job owns it; it is in its lane for as long as it has items left.
struct ItemRun {
  Job* job = nullptr;
  CallerId caller = 0;
  QueueId queue = 0;
  TimePoint enqueued;
  std::vector<Item> items;
  bool whole_call = false;  // It has an item for each of its job's inputs.
  bool query = false;       // A whole call that fills little of a batch.
  size_t taken = 0;

  Lane* lane = nullptr;
  std::multimap<double, ItemRun*>::iterator place;

  size_t left() const { return items.size() - taken; }
  const Item& next() const { return items[taken]; }
};

class Lane {
 public:
  Lane(uint64_t key, ExecutorId executor) : key_(key), executor_(executor) {}

  bool accepts(const Item& item) const { return item.key == key_ && item.executor == executor_; }
  bool runs_on(ExecutorId executor) const { return executor_ == kAnyExecutor || executor_ == executor; }
  bool empty() const { return order_.empty(); }
  bool holds_queries() const { return queries_ > 0; }

  // Among its caller's runs, it counts as having come `head_start` rows earlier.
  void add(ItemRun& run, int64_t head_start);
  void remove(ItemRun& run);

  // The run whose next item is due. The lane must not be empty.
  ItemRun& front() const { return *order_.begin()->second->runs.begin()->second; }
  // Takes that item, and lets go of the run if it was its last.
  void pop();

 private:
  struct Caller {
    std::multimap<double, ItemRun*> runs;  // By virtual finish, on this caller's own clock.
    double now = 0;                        // That clock.
    double start = 0;                      // When its next item starts, on the lane's clock.
    std::multimap<double, Caller*>::iterator place;
  };

  // Sorts the caller by the virtual finish of its next item.
  void reorder(Caller& caller);

  uint64_t key_;
  ExecutorId executor_;
  int64_t queries_ = 0;
  double now_ = 0;
  std::unordered_map<CallerId, Caller> callers_;  // Only those with a run.
  std::multimap<double, Caller*> order_;
};

}  // namespace fuseline
