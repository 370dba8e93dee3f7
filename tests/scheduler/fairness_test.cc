#include <gmock/gmock.h>

#include <array>
#include <map>

#include "tests/scheduler/fixture.h"

namespace fuseline {
namespace {

using testing::HasSubstr;

class Admitting : public SchedulerTest {
 protected:
  Status try_call(const Target& model, CallerId caller, int64_t inputs) {
    return status_of([&] { call(model, caller, items_of(inputs, 10)); });
  }
  // Returns the refusal.
  Status fill(const Target& model, CallerId caller, int64_t inputs_a_call) {
    Status status;
    while (status.ok()) status = try_call(model, caller, inputs_a_call);
    return status;
  }
  Target small_model() { return add_model({100, kPlenty, kPlenty}, {.max_inputs = 100, .max_bytes = 1000}); }
};

TEST_F(Admitting, OneRuleForEveryShapeAndEveryPermitComesBack) {
  const Target model = small_model();
  for (const int64_t shape : {1, 4, 20}) {
    const Status refusal = fill(model, 1, shape);
    EXPECT_EQ(refusal.code, Code::kResourceExhausted);
    EXPECT_THAT(refusal.message, HasSubstr("--max-queued-inputs"));
    EXPECT_EQ(scheduler.load(model.model).inputs, 80);
    run_all();
    EXPECT_EQ(scheduler.load(model.model).inputs, 0);
    EXPECT_EQ(scheduler.load(model.model).calls, 0);
  }
}

TEST_F(Admitting, TheLimitHoldsForAnyNumberOfCallers) {
  const Target model = small_model();
  for (CallerId caller = 0; caller < 500; ++caller)
    try_call(model, caller, 1 + static_cast<int64_t>(caller % 5));
  EXPECT_EQ(scheduler.load(model.model).inputs, 100);
}

TEST_F(Admitting, BulkCallersLeaveRoomForAQueryAndForOtherModels) {
  const Target model = small_model();
  for (CallerId caller = 0; caller < 50; ++caller) fill(model, caller, 8);
  EXPECT_TRUE(try_call(model, 99, 1).ok());
  EXPECT_TRUE(try_call(small_model(), 0, 8).ok());
}

TEST_F(Admitting, ACallThatCanNeverFitIsNotToldToRetry) {
  const Target model = small_model();
  EXPECT_EQ(try_call(model, 1, 101).code, Code::kInvalidArgument);
  EXPECT_TRUE(try_call(model, 1, 100).ok());
  const auto job = std::make_shared<FakeJob>();
  const Status refusal = status_of([&] { const Permit permit = scheduler.admit(job, {.bytes = 1001}); });
  EXPECT_EQ(refusal.code, Code::kInvalidArgument);
  EXPECT_THAT(refusal.message, HasSubstr("--max-queued-bytes"));
  EXPECT_EQ(job->endings, 0);
}

TEST_F(Admitting, BytesCountFromBeforePreprocessing) {
  small_model();
  const auto admit = [&] { return scheduler.admit(std::make_shared<FakeJob>(), {.bytes = 600}); };
  Permit first = admit();
  EXPECT_EQ(status_of(admit).code, Code::kResourceExhausted);
  first.release();
  EXPECT_TRUE(status_of(admit).ok());
}

TEST_F(Admitting, ExpiredJobsGiveUpTheirPlaces) {
  const Target model = small_model();
  call(model, 1, items_of(100, 1), clock.now() + 1ms);
  EXPECT_FALSE(try_call(model, 2, 1).ok());
  clock.advance(1ms);
  EXPECT_TRUE(try_call(model, 2, 1).ok());
}

using Fairness = SchedulerTest;

TEST_F(Fairness, AQueryJoinsTheNextBatchHoweverManyBulkCallersWait) {
  const Target model = add_model(2048);
  for (CallerId caller = 0; caller < 64; ++caller) call(model, caller, items_of(64, 512));
  for (int round = 0; round < 500; ++round) {
    const auto query = call(model, 1000, items_of(1, 8));
    ASSERT_EQ(count_in(run_batch(), query), 1) << "round " << round;
  }
}

TEST_F(Fairness, AQueryPassesItsOwnCallersBulkCalls) {
  const Target model = add_model(2048);
  for (int i = 0; i < 64; ++i) call(model, 1, items_of(32, 64));
  for (int round = 0; round < 200; ++round) {
    const auto query = call(model, 1, items_of(1, 8));
    ASSERT_EQ(count_in(run_batch(), query), 1) << "round " << round;
    if (scheduler.load(model.model).calls < 64) call(model, 1, items_of(32, 64));
  }
}

TEST_F(Fairness, QueriesRunAheadOfTheBulkButNeverTwiceRunning) {
  const Target model = add_model(1600);
  const auto bulk = call(model, 0, items_of(200, 100));
  for (int round = 0; round < 6; ++round) {
    const std::array queries = {call(model, 1, items_of(1, 10)), call(model, 2, items_of(3, 20))};
    const ItemBatch batch = run_batch();
    EXPECT_TRUE(queries[0]->succeeded() && queries[1]->succeeded());
    EXPECT_EQ(count_in(batch, bulk), round % 2 == 0 ? 0 : 15) << "round " << round;
  }
}

TEST_F(Fairness, OnlyAFewWholeShortCallsCutABatch) {
  const Target model = add_model(1600);
  call(model, 0, items_of(200, 100));
  const auto expect_full = [&](const char* after) { EXPECT_GT(run_batch().total.rows, 1500) << after; };

  call(model, 1, items_of(1, 101));
  expect_full("a call that is too long");
  for (CallerId caller = 1; caller <= 21; ++caller) call(model, caller, items_of(1, 10));
  expect_full("too many queries");
  scheduler.cancel(*call(model, 1, items_of(1, 10)), {});
  expect_full("a query that has gone");
  scheduler.submit(
      scheduler.admit(std::make_shared<FakeJob>(), {.model = model.model, .caller = 1, .inputs = 50}),
      model.queue, items_of(1, 10));
  expect_full("a short piece of a long call");

  call(model, 1, items_of(1, 10));
  EXPECT_EQ(run_batch().total.rows, 10);
}

TEST_F(Fairness, OneCallersEqualCallsEndInOrder) {
  const Target model = add_model(100);
  const std::array jobs = {call(model, 1, items_of(10, 10)), call(model, 1, items_of(10, 10))};
  for (const auto& job : jobs) EXPECT_EQ(count_in(run_batch(), job), 10);
}

TEST_F(Fairness, EndlessQueriesDoNotStarveALongCall) {
  for (const bool same_caller : {true, false}) {
    const Target model = add_model(100);
    const auto bulk = call(model, 0, items_of(4, 100));
    CallerId caller = 0;
    for (int round = 0; round < 200 && bulk->endings == 0; ++round) {
      while (scheduler.load(model.model).calls < 21) call(model, same_caller ? 0 : ++caller, items_of(1, 10));
      run_batch();
    }
    EXPECT_TRUE(bulk->succeeded()) << "same caller: " << same_caller;
    run_all();
  }
}

TEST_F(Fairness, AQuerysHeadStartDoesNotStarveItsCallersLongCall) {
  const Target model = add_model(160);
  const auto bulk = call(model, 0, items_of(4, 100));
  for (int round = 0; round < 200 && bulk->endings == 0; ++round) {
    while (scheduler.load(model.model).calls < 21) call(model, 0, items_of(1, 10));
    run_batch();
  }
  EXPECT_TRUE(bulk->succeeded());
}

TEST_F(Fairness, CallersGetEqualRowsWhateverTheirCallsLookLike) {
  const Target model = add_model(1000);
  std::vector<std::shared_ptr<FakeJob>> jobs = {call(model, 1, items_of(200, 250))};
  for (int i = 0; i < 1000; ++i) jobs.push_back(call(model, 2, items_of(5, 10)));
  std::map<CallerId, double> rows;
  for (int round = 0; round < 50; ++round) {
    for (const BatchEntry& entry : run_batch().entries) {
      rows[dynamic_cast<FakeJob&>(*entry.job).caller] += static_cast<double>(entry.item.amount.rows);
    }
  }
  EXPECT_NEAR(rows[1], rows[2], 250);
}

TEST_F(Fairness, ModelsGetEqualDeviceTimeAndSaveNoneUpWhileIdle) {
  const Target slow = add_model(10);
  const Target fast = add_model(10);
  const Target fast_again{fast.model, scheduler.add_queue(fast.model, {10, kPlenty, kPlenty})};
  call(slow, 1, items_of(1000, 10));
  for (int round = 0; round < 100; ++round) run_batch(10ms);
  call(fast, 1, items_of(1000, 10));
  call(fast_again, 1, items_of(1000, 10));

  std::map<QueueId, double> seconds;
  ItemBatch running = next();
  for (int round = 0; round < 550; ++round) {
    ItemBatch following = next();  // Two in flight.
    const Duration time = running.queue == slow.queue ? 10ms : 1ms;
    seconds[running.queue] += to_seconds(time);
    scheduler.finish(running, time);
    running = std::move(following);
  }
  scheduler.finish(running, 1ms);
  EXPECT_NEAR(seconds[slow.queue], 0.5, 0.02);
  EXPECT_NEAR(seconds[fast.queue], 0.25, 0.02);
  EXPECT_NEAR(seconds[fast_again.queue], 0.25, 0.02);
}

}  // namespace
}  // namespace fuseline
