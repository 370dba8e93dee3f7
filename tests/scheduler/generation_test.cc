// A fake generative model on two executors. Its `encode` pass leaves state on one device, where its `step`
// pass then runs once a token.
#include <array>
#include <deque>
#include <random>
#include <set>
#include <thread>

#include "tests/scheduler/fixture.h"

namespace fuseline {
namespace {

struct Generation : FakeJob {
  int wanted = 0;
  int made = 0;
  ExecutorId home = kAnyExecutor;
};

class Generating : public SchedulerTest {
 protected:
  std::shared_ptr<Generation> start(CallerId caller, int tokens, TimePoint deadline = kNoDeadline) {
    auto job = std::make_shared<Generation>();
    job->wanted = tokens;
    scheduler.submit(scheduler.admit(job, {.model = model.model, .caller = caller, .deadline = deadline}),
                     model.queue, items_of(1, 20));
    return job;
  }

  void complete(const ItemBatch& batch, ExecutorId executor) {
    for (const BatchEntry& entry : batch.entries) {
      auto& job = dynamic_cast<Generation&>(*entry.job);
      EXPECT_EQ(job.endings, 0);
      if (batch.queue == step) {
        EXPECT_EQ(job.home, executor);
        EXPECT_EQ(entry.item.index, job.made++);
      } else {
        job.home = executor;
      }
      const Item item{.index = job.made, .amount = {.rows = 1, .sequences = 1}, .executor = executor};
      if (job.made < job.wanted) scheduler.enqueue(job, step, {&item, 1});
    }
    const Duration time = batch.queue == step ? 100us : 1ms;
    clock.advance(time);
    scheduler.finish(batch, time);
  }

  // Keeps two batches in flight until the scheduler is closed and empty.
  void serve(ExecutorId executor) {
    std::optional<ItemBatch> running = scheduler.pull(executor);
    while (running) {
      std::optional<ItemBatch> following = scheduler.try_pull(executor);
      complete(*running, executor);
      running = following ? std::move(following) : scheduler.pull(executor);
    }
  }

  Target model = add_model({60, kPlenty, kPlenty}, {.max_inputs = 64});
  QueueId step = scheduler.add_queue(model.model, {kPlenty, 8, kPlenty});
};

TEST_F(Generating, JobsJoinAndLeaveBetweenSteps) {
  const auto first = start(1, 4);
  complete(next(), 0);
  complete(next(), 0);
  EXPECT_EQ(first->made, 1);

  const auto second = start(2, 1);
  const ItemBatch one = next();
  const ItemBatch other = next();
  complete(one, 0);
  complete(other, 0);
  const ItemBatch both = next();
  EXPECT_EQ(both.entries.size(), 2);
  complete(both, 0);
  EXPECT_TRUE(second->succeeded());

  const ItemBatch last = next();
  EXPECT_EQ(last.entries.size(), 1);
  complete(last, 0);
  EXPECT_TRUE(first->succeeded());
}

TEST_F(Generating, TwoExecutorsShareTheWorkAndKeepTheirOwnSteps) {
  std::vector<std::shared_ptr<Generation>> jobs;
  jobs.reserve(30);
  for (int i = 0; i < 30; ++i) jobs.push_back(start(i % 4, 1 + i));
  std::array<std::deque<ItemBatch>, 2> in_flight;
  for (int turn = 0; turn < 2000; ++turn) {
    std::deque<ItemBatch>& mine = in_flight.at(turn % 2);
    while (mine.size() < 2) {
      std::optional<ItemBatch> batch = scheduler.try_pull(turn % 2);
      if (!batch) break;
      mine.push_back(std::move(*batch));
    }
    if (mine.empty()) continue;
    complete(mine.front(), turn % 2);
    mine.pop_front();
  }
  std::set<ExecutorId> homes;
  for (const auto& job : jobs) {
    EXPECT_TRUE(job->succeeded());
    EXPECT_EQ(job->made, job->wanted);
    homes.insert(job->home);
  }
  EXPECT_EQ(homes.size(), 2);
}

TEST_F(Generating, ACancelledJobTakesNoFurtherStep) {
  const auto job = start(1, 100);
  complete(next(), 0);
  const ItemBatch running = next();
  scheduler.cancel(*job, {Code::kCancelled, "gone"});
  complete(running, 0);
  EXPECT_TRUE(job->ended_with(Code::kCancelled));
  EXPECT_FALSE(scheduler.try_pull(0));
}

TEST_F(Generating, StepsShareABatchWhateverTheSizeOfTheirCalls) {
  const QueueId steps = scheduler.add_queue(model.model, {32, 32, kPlenty});
  const Item item{.amount = {.rows = 1, .sequences = 1}, .executor = 0};
  for (const int inputs : {1, 5, 5}) {
    const Admission admission{.model = model.model, .inputs = inputs};
    scheduler.submit(scheduler.admit(std::make_shared<FakeJob>(), admission), steps, {&item, 1});
  }
  EXPECT_EQ(run_batch().entries.size(), 3);
}

TEST_F(Generating, AnItemWaitsForASlotOfTheExecutorThatPullsIt) {
  const Target slotted{model.model, scheduler.add_queue(model.model, {kPlenty, kPlenty, kPlenty}, 2)};
  const auto job = call(slotted, 1, items_of(6, 20));
  const ItemBatch first = next(0);
  const ItemBatch second = next(1);
  ASSERT_EQ(first.entries.size(), 2);
  ASSERT_EQ(second.entries.size(), 2);
  EXPECT_EQ(first.entries[1].slot, HeldSlot(slotted.queue, 0, 1));
  EXPECT_EQ(second.entries[0].slot, HeldSlot(slotted.queue, 1, 0));
  scheduler.finish(first, 1ms);
  EXPECT_FALSE(scheduler.try_pull(0));
  EXPECT_EQ(scheduler.load(model.model).used_slots, 4);

  // The slot goes to whoever has waited with less.
  const auto query = call(slotted, 2, items_of(1, 5));
  scheduler.free_slot(*job, {slotted.queue, 0, 1});
  EXPECT_FALSE(scheduler.try_pull(1));
  const ItemBatch third = next(0);
  ASSERT_EQ(third.entries.size(), 1);
  EXPECT_EQ(third.entries[0].job, query.get());
  EXPECT_EQ(third.entries[0].slot, HeldSlot(slotted.queue, 0, 1));
  scheduler.finish(third, 1ms);
  EXPECT_EQ(scheduler.load(model.model).used_slots, 3);

  scheduler.cancel(*job, {Code::kCancelled, "gone"});
  EXPECT_EQ(scheduler.load(model.model).used_slots, 3);
  scheduler.finish(second, 1ms);
  EXPECT_EQ(scheduler.load(model.model).used_slots, 0);
}

TEST_F(Generating, EachJobEndsOnceWhenCancellationAndDeadlinesRaceCompletion) {
  constexpr size_t kCallsEach = 2500;
  std::array<std::vector<std::shared_ptr<Generation>>, 4> jobs;
  {
    const std::jthread first([&] { serve(0); });
    const std::jthread second([&] { serve(1); });
    std::vector<std::jthread> callers;
    callers.reserve(jobs.size());
    for (size_t caller = 0; caller < jobs.size(); ++caller) {
      callers.emplace_back([&, caller] {
        std::mt19937 random(caller);
        auto& mine = jobs.at(caller);
        while (mine.size() < kCallsEach) {
          const TimePoint deadline =
              random() % 2 == 0 ? kNoDeadline : clock.now() + Duration(random() % 20'000'000);
          const int tokens = static_cast<int>(random() % 6);
          if (!status_of([&] { mine.push_back(start(caller, tokens, deadline)); }).ok()) {
            std::this_thread::yield();
          } else if (random() % 4 == 0) {
            const size_t back = random() % std::min<size_t>(mine.size(), 16);
            scheduler.cancel(*mine[mine.size() - 1 - back], {Code::kCancelled, "gone"});
          }
        }
      });
    }
    callers.clear();
    scheduler.close();
  }

  std::set<Code> codes;
  for (const auto& mine : jobs) {
    for (const auto& job : mine) {
      ASSERT_EQ(job->endings, 1);
      ASSERT_EQ(job.use_count(), 1);
      ASSERT_TRUE(!job->status.ok() || job->made == job->wanted);
      codes.insert(job->status.code);
    }
  }
  EXPECT_EQ(codes, (std::set{Code::kOk, Code::kDeadlineExceeded, Code::kCancelled}));
  EXPECT_EQ(scheduler.load(model.model).inputs, 0);
  EXPECT_EQ(scheduler.load(model.model).waiting_items, 0);
}

}  // namespace
}  // namespace fuseline
