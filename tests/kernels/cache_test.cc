// The contract of generation beyond the table's cases, and that those cases find faults.
#include <functional>

#include "kernels/check/check.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

using testing::HasSubstr;

// The reference, but a test may change each step on its way in and each result on its way out.
class MeddlingBackend final : public Backend {
 public:
  std::function<void(Sequence&, int row)> misread = [](Sequence&, int) {};
  std::function<void(BatchResult&)> misreport = [](BatchResult&) {};
  bool has_cache = true;

  const DeviceInfo& info() const override { return inner_->info(); }
  int64_t memory_bytes() const override { return 0; }
  bool finished() override { return true; }
  double replay() override { return inner_->replay(); }

  std::unique_ptr<Program> prepare(const Pass& pass, DType precision, const Capacity& capacity) override {
    return inner_->prepare(pass, precision, capacity);
  }
  std::unique_ptr<KvCache> reserve_cache(const CacheShape& shape, DType precision) override {
    return has_cache ? inner_->reserve_cache(shape, precision) : Backend::reserve_cache(shape, precision);
  }
  void submit(Program& program, const Batch& batch) override {
    std::vector<Sequence> sequences(batch.sequences.begin(), batch.sequences.end());
    for (int row = 0; Sequence& sequence : sequences) misread(sequence, row++);
    inner_->submit(program, {sequences, batch.inputs, batch.timed, batch.optional_outputs});
  }
  BatchResult wait() override {
    BatchResult result = inner_->wait();
    misreport(result);
    return result;
  }

 private:
  std::unique_ptr<Backend> inner_ = open_backend(kReference, {.guarded = true});
};

class RehearsalTest : public testing::Test {
 protected:
  Verdict run(std::string_view name, DType precision = DType::kBF16) {
    Answers answers(case_named(name), 1);
    return run_cases(backend_, {&answers, 1}, {.precision = precision});
  }

  static constexpr std::array kCases{"small_generate_choice_211", "small_generate_self_attention_64",
                                     "small_generate_source_attention_64", "small_generate_t5"};
  MeddlingBackend backend_;
};

TEST_F(RehearsalTest, APlainImplementationUsesHalfTheTolerance) {
  for (const char* name : kCases) {
    const Verdict verdict = run(name);
    EXPECT_EQ(verdict.failure, "");
    EXPECT_EQ(verdict.worst, 0.5) << name;
  }
}

TEST_F(RehearsalTest, FindsARowTakenForASlot) {
  backend_.misread = [](Sequence& sequence, int row) { sequence.slot = row; };
  for (const char* name : kCases) EXPECT_THAT(run(name).failure, HasSubstr("bad elements")) << name;
}

TEST_F(RehearsalTest, FindsAForcedTokenThatWasIgnored) {
  backend_.misread = [](Sequence& sequence, int) { sequence.ids = {}; };
  EXPECT_THAT(run("small_generate_t5").failure, HasSubstr("sequence 1 chose token"));
}

TEST_F(RehearsalTest, FindsWrongAndMissingTokens) {
  backend_.misreport = [](BatchResult& result) { std::ranges::replace(result.tokens, kNoToken, 0); };
  EXPECT_THAT(run("small_generate_choice_211").failure, HasSubstr("chose token 0 at place 3, not -1"));
  backend_.misreport = [](BatchResult& result) { result.tokens.clear(); };
  expect_error(Code::kInternal, "a step gave 0 tokens", [&] { run("small_generate_choice_211"); });
}

TEST_F(RehearsalTest, SkipsABackEndWithNoCache) {
  backend_.has_cache = false;
  EXPECT_THAT(run("small_generate_t5").skipped, HasSubstr("cannot generate text"));
}

// One head of 4, and two slots of 3 source tokens and 2 new ones.
class CacheTest : public CpuTest {
 protected:
  void SetUp() override {
    CpuTest::SetUp();
    if (IsSkipped()) return;
    backend_ = open_backend(kCpu, {.guarded = true});
    cache_ = backend_->reserve_cache(kShape, DType::kF32);
    Pass encode;
    const Value source = encode.input({.columns = 4});
    encode.store_source({.k = source, .v = source});
    encode_ = prepare(encode);
    step_pass_.output(step_pass_.cached_attention({.q = step_pass_.input({.columns = 4}), .heads = 1}));
    step_ = prepare(step_pass_);
  }

  std::unique_ptr<Program> prepare(const Pass& pass) {
    return backend_->prepare(pass, DType::kF32, {.tokens = 8, .sequences = 4, .cache = cache_.get()});
  }

  // Every number of the input is `value`.
  std::vector<float> run(Program& program, const std::vector<Sequence>& sequences, float value = 1) {
    std::vector<float> input;
    for (const Sequence& sequence : sequences)
      input.resize(input.size() + size_t{4} * sequence.length, value);
    backend_->submit(program, {sequences, std::array{std::span<const float>(input)}});
    const BatchResult result = backend_->wait();
    if (result.outputs.empty()) return {};
    return {result.outputs[0].begin(), result.outputs[0].end()};
  }

  static constexpr CacheShape kShape{1, 1, 4, /*vocabulary=*/9, /*slots=*/2, 3, 2};
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<KvCache> cache_;
  Pass step_pass_;
  std::unique_ptr<Program> encode_;
  std::unique_ptr<Program> step_;
};

TEST_F(CacheTest, ASlotHasItsLastSourceOrGivesZeros) {
  run(*encode_, {{.length = 3, .slot = 1}}, 5);
  run(*encode_, {{.length = 1, .slot = 1}}, 2);
  EXPECT_THAT(run(*step_, {{.length = 1, .slot = 1}, {.length = 1, .slot = 0}}),
              testing::ElementsAre(2, 2, 2, 2, 0, 0, 0, 0));
}

TEST_F(CacheTest, RefusesABadBatchAndStoresNoneOfIt) {
  const auto refuses = [&](Program& program, const Sequence& bad, const std::string& part) {
    expect_error(Code::kInvalidArgument, part, [&] { run(program, {{.length = 1, .slot = 1}, bad}); });
  };
  refuses(*encode_, {.length = 4}, "sequence 1 has 4 tokens, but may have 3");
  for (const int slot : {-1, 1, 2}) refuses(*encode_, {.length = 1, .slot = slot}, "needs one of its own");
  refuses(*step_, {.length = 2}, "has 2 tokens, but may have 1");
  for (const int place : {-1, 2}) refuses(*step_, {.length = 1, .place = place}, "outside 0 to 1");
  for (const std::vector<int32_t>& ids : {std::vector{9}, {-1}, {1, 1}})
    refuses(*step_, {.length = 1, .ids = ids}, "may force one token id, from 0 to 8");
  EXPECT_EQ(cache_->source_length(1), 0);
}

TEST_F(CacheTest, RefusesAPassThatDoesNotFit) {
  expect_error(Code::kInvalidArgument, "needs a cache",
               [&] { backend_->prepare(step_pass_, DType::kF32, {.tokens = 1, .sequences = 1}); });
  for (const auto& [layer, heads] : {std::pair(1, 1), {-1, 1}, {0, 2}}) {
    Pass pass;
    pass.cached_attention({.q = pass.input({.columns = 4}), .layer = layer, .heads = heads});
    expect_error(Code::kInvalidArgument, "does not fit a cache", [&] { prepare(pass); });
  }
}

TEST_F(CacheTest, CountsItsMemoryAndRefusesAbsurdSizes) {
  const int64_t before = backend_->memory_bytes();
  auto second = backend_->reserve_cache(kShape, DType::kF32);
  EXPECT_EQ(backend_->memory_bytes() - before, 2 * (3 + 2) * 2 * 4 * 4);
  second.reset();
  EXPECT_EQ(backend_->memory_bytes(), before);

  CacheShape shape = kShape;
  shape.slots = 0;
  expect_error(Code::kInvalidArgument, "0 slots", [&] { backend_->reserve_cache(shape, DType::kF32); });
  shape.slots = shape.source_tokens = shape.new_tokens = std::numeric_limits<int>::max();
  expect_error(Code::kResourceExhausted, "no memory holds",
               [&] { backend_->reserve_cache(shape, DType::kF32); });
}

}  // namespace
}  // namespace fuseline::check
