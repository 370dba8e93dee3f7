#include "scheduler/backlog.h"

#include <utility>

#include "base/status.h"

namespace fuseline {
namespace {

// The most of a batch's rows that a query has, and that a batch has which ends after its queries.
constexpr int64_t kQueriesABatch = 16;
constexpr int64_t kCutBatchesABatch = 8;

bool is_query(const ItemRun& run, const Amount& budget) {
  int64_t rows = 0;
  for (const Item& item : run.items) rows += item.amount.rows;
  return run.whole_call && rows <= budget.rows / kQueriesABatch;
}

std::list<Lane>::iterator next_lane(std::list<Lane>& lanes, ExecutorId executor) {
  return std::ranges::find_if(lanes, [&](const Lane& lane) { return lane.runs_on(executor); });
}

}  // namespace

ModelId Backlog::add_model() {
  models_.emplace_back();
  return static_cast<ModelId>(models_.size() - 1);
}

QueueId Backlog::add_queue(ModelId model, const Amount& budget, int slots) {
  if (model < 0 || std::cmp_greater_equal(model, models_.size())) {
    fail(Code::kInternal, "a queue was added to model {}, but there are {}", model, models_.size());
  }
  queues_.push_back({.model = model, .budget = budget, .slots = slots});
  return static_cast<QueueId>(queues_.size() - 1);
}

void Backlog::add(ItemRun& run) {
  Queue& queue = queues_.at(run.queue);
  Model& model = models_[queue.model];
  if (model.waiting_items == 0) model.account.resume(level_);
  if (queue.lanes.empty()) queue.account.resume(model.queue_level);

  const Item& item = run.next();
  auto lane = std::ranges::find_if(queue.lanes, [&](const Lane& other) { return other.accepts(item); });
  if (lane == queue.lanes.end()) lane = queue.lanes.emplace(lane, item.key, item.executor);
  run.query = is_query(run, queue.budget);
  // In a steady stream of long calls the oldest is always just due, and would go before its caller's query.
  lane->add(run, run.query ? queue.budget.rows / kQueriesABatch : 0);
  model.waiting_items += static_cast<int64_t>(run.left());
}

void Backlog::remove(ItemRun& run) {
  if (run.lane == nullptr || run.left() == 0) return;
  Queue& queue = queues_[run.queue];
  models_[queue.model].waiting_items -= static_cast<int64_t>(run.left());
  run.lane->remove(run);
  if (run.lane->empty()) queue.lanes.remove_if([](const Lane& lane) { return lane.empty(); });
}

Backlog::Queue* Backlog::most_owed(ExecutorId executor) {
  const auto had = [&](const Queue& queue) {
    return std::pair(models_[queue.model].account.total(), queue.account.total());
  };
  Queue* best = nullptr;
  for (Queue& queue : queues_) {
    if (next_lane(queue.lanes, executor) == queue.lanes.end() || !queue.has_room(executor)) continue;
    if (best == nullptr || had(queue) < had(*best)) best = &queue;
  }
  return best;
}

std::optional<ItemBatch> Backlog::take(ExecutorId executor, TimePoint now) {
  Queue* queue = most_owed(executor);
  if (queue == nullptr) return std::nullopt;
  const auto lane = next_lane(queue->lanes, executor);

  ItemBatch batch{.queue = lane->front().queue,
                  .key = lane->front().next().key,
                  .pulled = now,
                  .estimate = queue->last_batch};
  // Queries would wait for whatever shared their batch. Never cutting twice running keeps the others' full.
  const bool may_cut = !std::exchange(queue->last_was_cut, false) && lane->holds_queries();
  while (!lane->empty() && queue->has_room(executor)) {
    if (may_cut && !lane->holds_queries() && batch.total.rows <= queue->budget.rows / kCutBatchesABatch) {
      queue->last_was_cut = true;
      break;
    }
    const ItemRun& run = lane->front();
    const Amount total = batch.total + run.next().amount;
    if (!batch.entries.empty() && !total.fits(queue->budget)) break;
    batch.total = total;
    batch.entries.push_back({.job = run.job, .item = run.next(), .enqueued = run.enqueued});
    if (queue->slots > 0) batch.entries.back().slot = take_slot(batch.queue, executor);
    lane->pop();
  }
  if (lane->empty()) {
    queue->lanes.erase(lane);
  } else {
    queue->lanes.splice(queue->lanes.end(), queue->lanes, lane);
  }

  Model& model = models_[queue->model];
  model.waiting_items -= static_cast<int64_t>(batch.entries.size());
  level_ = std::max(level_, model.account.spent);
  model.queue_level = std::max(model.queue_level, queue->account.spent);
  model.account.in_flight += batch.estimate;
  queue->account.in_flight += batch.estimate;
  return batch;
}

// The lowest that is free, so that a light load keeps to the same memory.
HeldSlot Backlog::take_slot(QueueId queue, ExecutorId executor) {
  std::set<int>& taken = queues_[queue].taken_slots[executor];
  int index = 0;
  for (auto next = taken.begin(); next != taken.end() && *next == index; ++next) ++index;
  taken.insert(index);
  ++models_[queues_[queue].model].used_slots;
  return {queue, executor, index};
}

void Backlog::free_slot(const HeldSlot& slot) {
  Queue& queue = queues_[slot.queue];
  queue.taken_slots[slot.executor].erase(slot.index);
  --models_[queue.model].used_slots;
}

void Backlog::charge(const ItemBatch& batch, Duration device_time) {
  Queue& queue = queues_[batch.queue];
  queue.last_batch = std::max(device_time, Duration(1));  // Even a failed batch uses up a turn.
  for (Account* account : {&queue.account, &models_[queue.model].account}) {
    account->in_flight -= batch.estimate;
    account->spent += queue.last_batch;
  }
}

}  // namespace fuseline
