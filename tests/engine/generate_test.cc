// Generation on a device that takes two batches at a time, as a GPU does.
#include <gmock/gmock.h>

#include <cmath>

#include "engine/generation_feed.h"
#include "tests/engine/rig.h"

namespace fuseline::tiny {
namespace {

using Ids = std::vector<int32_t>;

class Generate : public testing::Test {
 protected:
  static constexpr int kMost = 12;
  static constexpr std::array kTexts = {"cat", "a blue door", "river : query", "door door a cat"};

  // Its end token is never the likeliest, unless `end` names another.
  const ModelInfo& load(const std::string& name, int slots, int32_t end = kSep,
                        Tensors tensors = t5_tensors()) {
    std::vector<float>& head = tensors["lm_head.weight"].values;
    std::copy_n(head.begin(), kHidden, head.begin() + std::ptrdiff_t{kSep} * kHidden);
    // So that the source, and not the last token alone, decides what comes next.
    for (float& weight : tensors["decoder.block.1.layer.1.EncDecAttention.o.weight"].values) weight *= 50;
    const Folder folder;
    write_t5(folder, {{"eos_token_id", std::to_string(end)}}, tensors);
    return rig_.load(name, folder, {.max_new_tokens = kMost, .kv_cache_slots = slots});
  }

  Pending<GenerateReply> begin(std::string_view model, std::string_view words,
                               const GenerateOptions& options = {}) {
    return rig_.begin({.model = model, .inputs = {TextInput{words}}}, options);
  }
  Generation run(std::string_view model, std::string_view words) {
    return begin(model, words).reply.get().outputs.at(0);
  }

  void await_full_device() {
    ASSERT_TRUE(eventually([&] { return rig_.device.in_flight == 2; }));
  }
  int64_t used_slots(const ModelInfo& model) { return rig_.engine().queued(model).used_slots; }

  Rig rig_;
};

TEST_F(Generate, InputsTakeTurnsInTheSlotsAndGetWhatTheyWouldAlone) {
  const ModelInfo& model = load("m", 3);
  Request all;
  std::vector<Ids> alone;
  for (const char* words : kTexts) {
    alone.push_back(run("m", words).ids);
    all.inputs.emplace_back(TextInput{words});
  }
  EXPECT_EQ(alone[0].size(), kMost);
  EXPECT_LT(std::ranges::count(alone, alone[0]), alone.size());
  const GenerateReply reply = rig_.begin(all, GenerateOptions{}).reply.get();
  for (size_t i = 0; i < alone.size(); ++i) EXPECT_EQ(reply.outputs.at(i).ids, alone[i]) << i;
  EXPECT_EQ(std::ranges::max(rig_.batches(), {}, &SeenBatch::sequences).sequences, 3);
  EXPECT_EQ(used_slots(model), 0);
}

TEST_F(Generate, ALaterCallJoinsTheStepsOfAnEarlierOne) {
  load("m", 2);
  rig_.device.held = true;
  auto first = begin("m", "cat");
  await_full_device();
  auto second = begin("m", "a blue door", {.max_new_tokens = 3});
  rig_.device.held = false;
  EXPECT_EQ(second.reply.get().outputs.at(0).finish, FinishReason::kLength);
  EXPECT_EQ(first.reply.get().outputs.at(0).new_tokens, kMost);
  EXPECT_EQ(rig_.batches().size(), 2 + kMost);
  EXPECT_EQ(std::ranges::count(rig_.batches(), 2, &SeenBatch::sequences), 3);
}

TEST_F(Generate, TheStepThatWasStartedAheadOfTheEndTokenIsDropped) {
  load("endless", 1);
  for (int32_t end = 0; end < kVocabulary; ++end) load(std::to_string(end), 1, end);
  Ids ids = run("endless", "a blue door").ids;
  const int32_t end = ids[2];
  ids.erase(std::ranges::find(ids, end) + 1, ids.end());
  rig_.device.sequences = 0;
  const Generation made = run(std::to_string(end), "a blue door");
  EXPECT_EQ(made.ids, ids);
  EXPECT_EQ(made.finish, FinishReason::kStop);
  EXPECT_EQ(rig_.device.sequences, 1 + ids.size() + 1);
}

TEST_F(Generate, ACancelledCallKeepsItsSlotUntilItsStepsHaveEnded) {
  const ModelInfo& model = load("m", 1);
  rig_.device.held = true;
  auto cancelled = begin("m", "cat");
  await_full_device();
  auto waiting = begin("m", "a blue door");
  cancelled.handle.cancel();
  EXPECT_EQ(used_slots(model), 1);
  EXPECT_EQ(rig_.engine().queued(model).waiting_items, 1);
  rig_.device.held = false;
  EXPECT_EQ(cancelled.reply.get().status.code, Code::kCancelled);
  const Ids ids = waiting.reply.get().outputs.at(0).ids;
  EXPECT_EQ(rig_.device.sequences, 2 + 1 + kMost);
  EXPECT_EQ(ids, run("m", "a blue door").ids);
}

TEST_F(Generate, AnEmbeddingDoesNotWaitForTheEndOfAGeneration) {
  load("m", 1);
  rig_.device.held = true;
  auto generation = begin("m", "cat");
  await_full_device();
  auto embedding = rig_.begin({.inputs = {TextInput{"a"}, TextInput{"cat"}}}, EmbedOptions{});
  rig_.device.held = false;
  EXPECT_TRUE(generation.reply.get().status.ok() && embedding.reply.get().status.ok());
  const std::vector<SeenBatch> batches = rig_.batches();
  EXPECT_LE(std::ranges::find(batches, 2, &SeenBatch::sequences) - batches.begin(), 3);
}

TEST_F(Generate, AReaderIsToldOnceAndThenGetsALongerPiece) {
  load("m", 1);
  std::atomic<int> told = 0;
  const auto feed = std::make_shared<GenerationFeed>([&] { ++told; });
  const Generation rest = begin("m", "cat", {.feed = feed}).reply.get().outputs.at(0);
  EXPECT_EQ(told, 1);
  EXPECT_EQ(rest.ids, run("m", "cat").ids);
  EXPECT_TRUE(feed->take().empty());
}

TEST_F(Generate, LogitsThatAreNotFiniteFailOnlyTheirOwnCallAndSpoilNoSlot) {
  Tensors tensors = t5_tensors();
  tensors["shared.weight"].values[size_t{kRiver} * kHidden] = INFINITY;
  std::vector<float>& head = tensors["lm_head.weight"].values;
  std::copy_n(head.begin(), kHidden, head.begin() + std::ptrdiff_t{kRiver} * kHidden);
  load("m", 2, kSep, tensors);
  const Ids expected = run("m", "cat").ids;
  auto bad = begin("m", "river");
  auto good = begin("m", "cat");
  EXPECT_THAT(describe(bad.reply.get().status),
              testing::StartsWith("internal: input 0 gave a result that is not finite"));
  EXPECT_EQ(good.reply.get().outputs.at(0).ids, expected);
  EXPECT_EQ(run("m", "cat").ids, expected);
}

TEST_F(Generate, ADeviceFaultEndsThoseThatRunAndThoseThatWait) {
  const ModelInfo& model = load("m", 1);
  rig_.device.held = true;
  std::array calls = {begin("m", "cat"), begin("m", "door")};
  await_full_device();
  rig_.device.broken = true;
  rig_.device.held = false;
  for (auto& call : calls) EXPECT_EQ(call.reply.get().status.code, Code::kUnavailable);
  EXPECT_EQ(used_slots(model), 0);
}

TEST_F(Generate, OnADeviceWithoutACacheTheModelStillEmbeds) {
  rig_.device.has_cache = false;
  EXPECT_THAT(load("m", 1).tasks, testing::ElementsAre(Task::kEmbed));
  EXPECT_TRUE(rig_.embed({.inputs = {TextInput{"cat"}}}).status.ok());
  EXPECT_EQ(describe(begin("m", "cat").reply.get().status),
            "invalid_argument: m cannot generate; it can embed text");
}

}  // namespace
}  // namespace fuseline::tiny
