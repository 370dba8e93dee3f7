// Every waiting item, and the choice of the next batch. Not thread-safe.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <set>
#include <unordered_map>

#include "base/clock.h"
#include "scheduler/job.h"
#include "scheduler/lane.h"

namespace fuseline {

class Backlog {
 public:
  ModelId add_model();
  QueueId add_queue(ModelId model, const Amount& budget, int slots);

  // A run's items all have one key and one executor.
  void add(ItemRun& run);
  // Drops what is left of it, if anything.
  void remove(ItemRun& run);

  // Fills a batch from the queue that has had the least device time.
  std::optional<ItemBatch> take(ExecutorId executor, TimePoint now);
  void charge(const ItemBatch& batch, Duration device_time);
  void free_slot(const HeldSlot& slot);

  int64_t waiting_items(ModelId model) const { return models_.at(model).waiting_items; }
  int64_t used_slots(ModelId model) const { return models_.at(model).used_slots; }
  bool empty() const {
    return std::ranges::all_of(models_, [](const Model& model) { return model.waiting_items == 0; });
  }

 private:
  // The device time that a model or a queue has had.
  struct Account {
    Duration spent{};
    Duration in_flight{};  // Estimated.

    Duration total() const { return spent + in_flight; }
    // Idle time earns nothing: whoever returns starts level with the last one served.
    void resume(Duration level) { spent = std::max(spent, level); }
  };

  struct Model {
    Account account;
    Duration queue_level{};  // `level_`, among this model's queues.
    int64_t waiting_items = 0;
    int64_t used_slots = 0;
  };

  struct Queue {
    ModelId model = 0;
    Amount budget;
    Account account;
    Duration last_batch{1};     // The estimate for the next.
    bool last_was_cut = false;  // It ended after its queries, though more would have fitted.
    std::list<Lane> lanes;      // None is empty. They take turns, next first.
    int slots = 0;              // Of each executor; 0 if its items need none.
    std::unordered_map<ExecutorId, std::set<int>> taken_slots;

    bool has_room(ExecutorId executor) { return slots == 0 || std::ssize(taken_slots[executor]) < slots; }
  };

  Queue* most_owed(ExecutorId executor);
  HeldSlot take_slot(QueueId queue, ExecutorId executor);

  std::deque<Model> models_;
  std::deque<Queue> queues_;
  Duration level_{};  // The most that a model had spent when it was served.
};

}  // namespace fuseline
