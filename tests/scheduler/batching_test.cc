#include "tests/scheduler/fixture.h"

namespace fuseline {
namespace {

using Batching = SchedulerTest;

TEST_F(Batching, AnIdleDeviceTakesWhatThereIsAtOnce) {
  const Target model = add_model(1000);
  EXPECT_FALSE(scheduler.try_pull(0));
  const auto job = call(model, 1, items_of(1, 3));
  const ItemBatch batch = next();
  EXPECT_EQ(batch.total.rows, 3);
  EXPECT_EQ(batch.pulled, batch.entries[0].enqueued);
  EXPECT_EQ(job->endings, 0);
  scheduler.finish(batch, 1ms);
  EXPECT_TRUE(job->succeeded());
}

TEST_F(Batching, EachBudgetBoundsABatch) {
  const Item item{.amount = {.rows = 10, .sequences = 1, .bytes = 100}};
  for (const Amount& budget :
       {Amount{39, kPlenty, kPlenty}, {kPlenty, 3, kPlenty}, {kPlenty, kPlenty, 300}}) {
    const Target model = add_model(budget);
    for (CallerId caller = 0; caller < 5; ++caller) call(model, caller, {item});
    EXPECT_EQ(run_batch().entries.size(), 3);
    EXPECT_EQ(run_batch().entries.size(), 2);
  }
}

TEST_F(Batching, AnItemLargerThanTheBudgetRunsAlone) {
  const Target model = add_model(100);
  const auto large = call(model, 1, items_of(1, 512));
  const auto small = call(model, 2, items_of(1, 5));
  EXPECT_EQ(run_batch().total.rows, 5);
  EXPECT_EQ(run_batch().total.rows, 512);
  EXPECT_TRUE(large->succeeded() && small->succeeded());
}

TEST_F(Batching, ALargeCallIsSplitAndEndsWithItsLastBatchInAnyOrder) {
  const auto job = call(add_model(100), 1, items_of(25, 10));
  const std::vector<ItemBatch> batches = {next(0), next(0), next(1)};
  int64_t index = 0;
  for (const ItemBatch& batch : batches) {
    for (const BatchEntry& entry : batch.entries) EXPECT_EQ(entry.item.index, index++);
  }
  EXPECT_EQ(index, 25);
  scheduler.finish(batches[2], 1ms);
  scheduler.finish(batches[0], 1ms);
  EXPECT_EQ(job->endings, 0);
  scheduler.finish(batches[1], 1ms);
  EXPECT_TRUE(job->succeeded());
}

TEST_F(Batching, KeysNeverMixAndTakeTurns) {
  std::vector<Item> items = items_of(8, 10);
  for (Item& item : items) item.key = item.index % 2;
  call(add_model(20), 1, items);
  for (const uint64_t key : {0, 1, 0, 1}) {
    const ItemBatch batch = run_batch();
    EXPECT_EQ(batch.key, key);
    EXPECT_EQ(std::ranges::count(batch.entries, key, [](const BatchEntry& entry) { return entry.item.key; }),
              2);
  }
}

TEST_F(Batching, APinnedItemWaitsForItsExecutor) {
  call(add_model(100), 1, {{.amount = {.rows = 1}, .executor = 1}});
  EXPECT_FALSE(scheduler.try_pull(0));
  scheduler.finish(next(1), 1ms);
}

TEST_F(Batching, APermitHoldsAJobOpenBetweenItsPieces) {
  const Target model = add_model(100);
  const auto job = std::make_shared<FakeJob>();
  Permit permit = scheduler.admit(job, {.inputs = 2});
  for (int piece = 0; piece < 2; ++piece) {
    scheduler.enqueue(*job, model.queue, items_of(1, 10));
    run_batch();
    EXPECT_EQ(job->endings, 0);
  }
  permit.release();
  EXPECT_TRUE(job->succeeded());
}

using Ending = SchedulerTest;

TEST_F(Ending, ExpiredWorkNeverRuns) {
  const Target model = add_model(1000);
  std::vector<std::shared_ptr<FakeJob>> late;
  late.reserve(200);
  for (int i = 0; i < 200; ++i) late.push_back(call(model, i % 7, items_of(2, 10), clock.now() + 5ms));
  const auto patient = call(model, 1, items_of(1, 10), clock.now() + 6ms);
  clock.advance(5ms);
  EXPECT_EQ(run_batch().entries.size(), 1);
  EXPECT_TRUE(patient->succeeded());
  for (const auto& job : late) EXPECT_TRUE(job->ended_with(Code::kDeadlineExceeded));
  EXPECT_EQ(scheduler.load(model.model).inputs, 0);
  EXPECT_EQ(scheduler.load(model.model).waiting_items, 0);
}

TEST_F(Ending, PreprocessingLearnsOfADeadline) {
  add_model(100);
  const auto job = std::make_shared<FakeJob>();
  Permit permit = scheduler.admit(job, {.deadline = clock.now() + 1ms});
  EXPECT_TRUE(scheduler.wanted(*job));
  clock.advance(1ms);
  EXPECT_FALSE(scheduler.wanted(*job));
  EXPECT_EQ(job->endings, 0);
  scheduler.submit(std::move(permit), 0, items_of(1, 1));
  EXPECT_TRUE(job->ended_with(Code::kDeadlineExceeded));
  EXPECT_FALSE(scheduler.try_pull(0));
}

TEST_F(Ending, ACancelledJobDropsWhatWaitsAndEndsAfterWhatRuns) {
  const Target model = add_model(100);
  const auto job = call(model, 1, items_of(30, 10));
  const auto mate = call(model, 2, items_of(1, 10));
  const ItemBatch batch = next();
  scheduler.cancel(*job, {Code::kCancelled, "first"});
  scheduler.cancel(*job, {Code::kInternal, "second"});
  EXPECT_FALSE(scheduler.try_pull(0));
  EXPECT_EQ(job->endings, 0);
  scheduler.finish(batch, 1ms);
  EXPECT_TRUE(job->ended_with(Code::kCancelled));
  scheduler.cancel(*mate, {Code::kCancelled, "too late"});
  EXPECT_TRUE(mate->succeeded());
}

TEST_F(Ending, AFailedBatchFailsOnlyItsOwnJobs) {
  const Target model = add_model(100);
  const auto inside = call(model, 1, items_of(15, 10));
  const ItemBatch batch = next();
  const auto outside = call(model, 2, items_of(1, 10));
  scheduler.finish(batch, 0ms, {Code::kUnavailable, "the device failed"});
  EXPECT_TRUE(inside->ended_with(Code::kUnavailable));
  EXPECT_EQ(run_batch().entries.size(), 1);
  EXPECT_TRUE(outside->succeeded());
}

TEST_F(Ending, ClosingRefusesNewJobsAndFinishesTheOld) {
  const Target model = add_model(100);
  const auto job = call(model, 1, items_of(15, 10));
  scheduler.close();
  EXPECT_EQ(status_of([&] { call(model, 1, items_of(1, 1)); }).code, Code::kUnavailable);
  while (const std::optional<ItemBatch> batch = scheduler.pull(0)) scheduler.finish(*batch, 1ms);
  EXPECT_TRUE(job->succeeded());
}

TEST(Destruction, EndsJobsThatStillWait) {
  const auto job = std::make_shared<FakeJob>();
  {
    Scheduler scheduler;
    const QueueId queue = scheduler.add_queue(scheduler.add_model("tiny"), {1, 1, 1});
    scheduler.submit(scheduler.admit(job, {}), queue, items_of(1, 1));
  }
  EXPECT_TRUE(job->ended_with(Code::kUnavailable));
  EXPECT_EQ(job.use_count(), 1);
}

}  // namespace
}  // namespace fuseline
