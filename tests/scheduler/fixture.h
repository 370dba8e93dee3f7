// A scheduler on a fake clock, with jobs that record how they ended.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "scheduler/scheduler.h"

namespace fuseline {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

inline constexpr int64_t kPlenty = int64_t{1} << 40;

struct FakeJob : Job {
  void on_done(const Status& result) noexcept override {
    status = result;
    ++endings;
  }
  bool succeeded() const { return endings == 1 && status.ok(); }
  bool ended_with(Code code) const { return endings == 1 && status.code == code; }

  CallerId caller = 0;
  Status status;
  std::atomic<int> endings = 0;
};

inline std::vector<Item> items_of(int64_t count, int64_t rows) {
  std::vector<Item> items;
  items.reserve(count);
  for (int64_t i = 0; i < count; ++i) items.push_back({.index = i, .amount = {.rows = rows, .sequences = 1}});
  return items;
}

inline int64_t count_in(const ItemBatch& batch, const std::shared_ptr<FakeJob>& job) {
  return std::ranges::count(batch.entries, job.get(), &BatchEntry::job);
}

inline Status status_of(const std::function<void()>& action) {
  try {
    action();
    return {};
  } catch (const Error& error) {
    return error.status();
  }
}

class SchedulerTest : public testing::Test {
 protected:
  struct Target {
    ModelId model = 0;
    QueueId queue = 0;
  };

  Target add_model(const Amount& budget, const QueueLimits& limits = {kPlenty, kPlenty}) {
    const ModelId model = scheduler.add_model("tiny", limits);
    return {model, scheduler.add_queue(model, budget)};
  }
  Target add_model(int64_t batch_rows) { return add_model({batch_rows, kPlenty, kPlenty}); }

  std::shared_ptr<FakeJob> call(const Target& target, CallerId caller, const std::vector<Item>& items,
                                TimePoint deadline = kNoDeadline) {
    auto job = std::make_shared<FakeJob>();
    job->caller = caller;
    const Admission admission{
        .model = target.model, .caller = caller, .inputs = std::ssize(items), .deadline = deadline};
    scheduler.submit(scheduler.admit(job, admission), target.queue, items);
    return job;
  }

  // Throws, and so fails the test, if nothing waits.
  ItemBatch next(ExecutorId executor = 0) {
    std::optional<ItemBatch> batch = scheduler.try_pull(executor);
    if (!batch) fail(Code::kInternal, "no batch waits");
    return std::move(*batch);
  }

  // The entries' jobs may be gone afterwards, unless the test holds them.
  ItemBatch run_batch(Duration time = 1ms) {
    ItemBatch batch = next();
    clock.advance(time);
    scheduler.finish(batch, time);
    return batch;
  }

  void run_all() {
    while (const std::optional<ItemBatch> batch = scheduler.try_pull(0)) scheduler.finish(*batch, 1ms);
  }

  FakeClock clock;
  Scheduler scheduler{clock};
};

}  // namespace fuseline
