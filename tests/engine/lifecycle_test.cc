// How calls end: overload, cancellation, faults and shutdown, and what the engine reports meanwhile.
#include <gmock/gmock.h>

#include <cmath>
#include <thread>

#include "tests/engine/rig.h"

namespace fuseline::tiny {
namespace {

using testing::StartsWith;

class Lifecycle : public testing::Test {
 protected:
  // "river" has an infinite embedding.
  Lifecycle() {
    Tensors tensors = bert_tensors();
    tensors["embeddings.word_embeddings.weight"].values[size_t{kRiver} * kHidden] = INFINITY;
    write_bert(folder_, {}, tensors);
    model_ = &rig_.load("m", folder_, {.queue = {.max_inputs = 1000}});
  }

  Pending<EmbedReply> begin(std::string_view words = "cat", size_t count = 1, Request request = {}) {
    request.inputs.assign(count, TextInput{words});
    return rig_.begin(request, EmbedOptions{});
  }
  static std::string end(Pending<EmbedReply>& call) { return describe(call.reply.get().status); }
  std::string run() { return describe(begin().reply.get().status); }

  // Holds the device, with both of its batches taken.
  std::array<Pending<EmbedReply>, 2> occupy_device() {
    rig_.device.held = true;
    std::array<Pending<EmbedReply>, 2> calls;
    for (int i = 0; i < 2; ++i) {
      calls[i] = begin();
      EXPECT_TRUE(eventually([&] { return rig_.device.in_flight == i + 1; }));
    }
    return calls;
  }

  Folder folder_;
  Rig rig_;
  const ModelInfo* model_ = nullptr;
};

TEST_F(Lifecycle, CallsBeforeTheStartAreRefused) {
  Status status;
  rig_.engine().embed({.inputs = {TextInput{"cat"}}}, {},
                      [&](const EmbedReply& reply) { status = reply.status; });
  EXPECT_EQ(status.code, Code::kUnavailable);
}

TEST_F(Lifecycle, WaitingCallsShareABatchAndANonFiniteResultFailsOnlyItsOwn) {
  auto running = occupy_device();
  auto before = begin("cat", 3);
  auto bad = rig_.begin({.inputs = {TextInput{"cat"}, TextInput{"river"}}}, EmbedOptions{});
  auto after = begin("cat");
  rig_.device.held = false;
  EXPECT_THAT(end(bad), StartsWith("internal: input 1 gave a result that is not finite"));
  EXPECT_EQ(end(before), "ok");
  EXPECT_EQ(after.reply.get().vectors, running[0].reply.get().vectors);
  EXPECT_EQ(rig_.batches().back().sequences, 6);
}

TEST_F(Lifecycle, AbandonedCallsNeverRunAndAFullQueueRefuses) {
  auto running = occupy_device();
  auto cancelled = begin("cat", 700);
  EXPECT_EQ(begin("cat", 700).reply.get().status.code, Code::kResourceExhausted);
  cancelled.handle.cancel();
  EXPECT_THAT(end(cancelled), StartsWith("cancelled"));

  const TimePoint deadline = Clock::real().now() + std::chrono::milliseconds(5);
  auto expired = begin("cat", 1, {.deadline = deadline});
  std::this_thread::sleep_until(deadline + std::chrono::milliseconds(1));
  rig_.device.held = false;
  EXPECT_THAT(end(expired), StartsWith("deadline_exceeded"));
  rig_.engine().drain();
  EXPECT_EQ(rig_.device.sequences, 2);
  EXPECT_EQ(rig_.engine().queued(*model_).inputs, 0);
  cancelled.handle.cancel();
}

TEST_F(Lifecycle, DrainingFinishesAcceptedCallsAndRefusesNewOnes) {
  auto running = occupy_device();
  auto waiting = begin("cat", 500);
  rig_.engine().close();
  EXPECT_THAT(run(), StartsWith("unavailable"));
  rig_.device.held = false;
  rig_.engine().drain();
  ASSERT_EQ(waiting.reply.wait_for(Duration{}), std::future_status::ready);
  EXPECT_EQ(end(waiting), "ok");
}

TEST_F(Lifecycle, DestroyingTheEngineEndsEveryCall) {
  std::vector<Pending<EmbedReply>> calls;
  {
    Rig rig;
    rig.load("m", folder_);
    rig.device.held = true;
    for (int i = 0; i < 20; ++i) {
      calls.push_back(rig.begin({.inputs = std::vector<CallInput>(300, TextInput{"cat"})}, EmbedOptions{}));
    }
  }
  for (auto& call : calls) {
    ASSERT_EQ(call.reply.wait_for(Duration{}), std::future_status::ready);
    EXPECT_THAT(end(call), testing::AnyOf("ok", "unavailable: the server is stopping"));
    call.handle.cancel();
  }
}

TEST_F(Lifecycle, ADeviceFailureFailsEveryCallAndIsReportedOnce) {
  auto running = occupy_device();
  auto waiting = begin();
  rig_.device.broken = true;
  rig_.device.held = false;
  const std::string failure = "unavailable: the device fell off the bus";
  EXPECT_EQ(end(running[0]), failure);
  EXPECT_EQ(end(running[1]), failure);
  EXPECT_EQ(end(waiting), failure);
  EXPECT_EQ(run(), failure);
  EXPECT_EQ(rig_.device_failures, 1);
}

TEST_F(Lifecycle, TheFirstBatchIsTimedAndThenUnderOneInAHundred) {
  for (int i = 0; i < 250; ++i) ASSERT_EQ(run(), "ok");
  const std::vector<SeenBatch> batches = rig_.batches();
  std::vector<size_t> timed;
  for (size_t i = 0; i < batches.size(); ++i) {
    if (batches[i].timed) timed.push_back(i);
  }
  EXPECT_THAT(timed, testing::ElementsAre(0, 101, 202));
  EXPECT_EQ(rig_.engine().devices().at(0).busy_seconds, 250.0 / 1024);
}

TEST_F(Lifecycle, EveryCallEndsOnceWhileCancellationRacesCompletion) {
  const std::vector<float> expected = begin().reply.get().vectors;
  const auto client = [&](CallerId caller) {
    for (int i = 0; i < 150; ++i) {
      const auto patience = std::chrono::microseconds(i % 3 == 1 ? 20 * i : 60'000'000);
      auto call = begin("cat", i % 50 == 0 ? 240 : 1 + i % 4,
                        {.caller = caller, .deadline = Clock::real().now() + patience});
      if (i % 3 == 2) {
        std::this_thread::sleep_for(std::chrono::microseconds(10 * i));
        call.handle.cancel();
      }
      const EmbedReply reply = call.reply.get();
      if (reply.status.ok()) {
        EXPECT_TRUE(std::ranges::equal(std::span(reply.vectors).last(kHidden), expected));
      } else {
        EXPECT_NE(i % 3, 0) << reply.status.message;
        EXPECT_EQ(reply.status.code, i % 3 == 1 ? Code::kDeadlineExceeded : Code::kCancelled);
      }
    }
  };
  std::array<std::thread, 3> clients;
  for (size_t i = 0; i < clients.size(); ++i) clients[i] = std::thread(client, i);
  for (std::thread& thread : clients) thread.join();
  EXPECT_THAT(rig_.engine().queued(*model_), testing::FieldsAre(0, 0, 0, 0, 0));
}

}  // namespace
}  // namespace fuseline::tiny
