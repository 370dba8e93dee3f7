#include "scheduler/lane.h"

#include <algorithm>
#include <utility>

namespace fuseline {
namespace {

// Never zero, or virtual time could stand still.
double cost(const Item& item) { return static_cast<double>(std::max<int64_t>(item.amount.rows, 1)); }

}  // namespace

void Lane::add(ItemRun& run, int64_t head_start) {
  const auto [entry, arrived] = callers_.try_emplace(run.caller);
  Caller& caller = entry->second;
  double finish = caller.now - static_cast<double>(head_start);
  for (const Item& item : run.items) finish += cost(item);
  queries_ += run.query ? 1 : 0;
  run.lane = this;
  run.place = caller.runs.emplace(finish, &run);

  if (arrived) {
    caller.start = now_;
    caller.place = order_.emplace(now_ + cost(run.next()), &caller);
  } else if (run.place == caller.runs.begin()) {
    reorder(caller);
  }
}

void Lane::remove(ItemRun& run) {
  const auto entry = callers_.find(run.caller);
  Caller& caller = entry->second;
  queries_ -= run.query ? 1 : 0;
  caller.runs.erase(run.place);
  if (caller.runs.empty()) {
    order_.erase(caller.place);
    callers_.erase(entry);
  } else {
    reorder(caller);
  }
}

void Lane::pop() {
  Caller& caller = *order_.begin()->second;
  ItemRun& run = *caller.runs.begin()->second;
  const double rows = cost(run.next());
  ++run.taken;

  // Side by side, everyone would have had an equal part of these rows. Callers that come and go make that
  // drift from those that stay, so the clock is kept within the item just served, and never runs backwards.
  const double shared = now_ + rows / static_cast<double>(order_.size());
  now_ = std::max(now_, std::clamp(shared, caller.start, caller.start + rows));
  caller.start += rows;
  caller.now += rows / static_cast<double>(caller.runs.size());

  if (run.left() == 0) {
    remove(run);
  } else {
    reorder(caller);
  }
}

void Lane::reorder(Caller& caller) {
  auto node = order_.extract(caller.place);
  node.key() = caller.start + cost(caller.runs.begin()->second->next());
  caller.place = order_.insert(std::move(node));
}

}  // namespace fuseline
