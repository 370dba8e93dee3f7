#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "kernels/batch_shape.h"
#include "kernels/check/check.h"
#include "kernels/reference/backend.h"
#include "kernels/reference/ops.h"

namespace fuseline::check {
namespace {

// The most terms that any one sum of the problem has.
int longest_sum(const Problem& problem) {
  int longest = std::max(problem.longest(), problem.source ? longest_sum(*problem.source) : 0);
  for (const Step& step : problem.pass.steps()) {
    for (const Value& value : step.reads()) longest = std::max(longest, value.columns);
    if (std::holds_alternative<Embed>(step.op)) longest = std::max(longest, step.out.columns);
    if (const auto* conv = std::get_if<Conv>(&step.op))
      longest = std::max(longest, static_cast<int>(conv->weights.matrix.columns));
  }
  return longest;
}

// In generation a sample's steps count as its tokens.
BatchShape shape_of_all(const Problem& problem) {
  const OwnedBatch owned(problem, problem.all());
  if (!problem.cache) return BatchRules(problem.pass, room_for(problem, problem.all())).check(owned.view());
  return BatchRules({}, room_for(problem, problem.all())).check({.sequences = owned.view().sequences});
}

// For each step, whether its result depends on bytes that a back end may have rounded the other way.
std::vector<bool> may_flip(const Pass& pass) {
  std::vector<bool> flips;
  for (const Step& step : pass.steps()) {
    const auto* op = std::get_if<Linear>(&step.op);
    const bool own =
        op != nullptr && op->quantization && !std::holds_alternative<Input>(pass.steps()[op->in.id].op);
    flips.push_back(own || std::ranges::any_of(step.reads(), [&](Value value) { return flips[value.id]; }));
  }
  return flips;
}

}  // namespace

Answers::Answers(const Case& source, int threads)
    : name_(source.name), problem_(source.problem()), threads_(threads), shape_(shape_of_all(problem_)) {
  right_ = run_reference(DType::kF32, /*flips_bytes=*/false);
}

Transcript Answers::run_reference(DType precision, bool flips_bytes) const {
  Transcript made;
  if (problem_.cache) {
    const auto backend = open_reference_backend({.threads = threads_, .guarded = true});
    made = Rehearsal(*backend, problem_, precision, shape_.sequences)
               .play(problem_.all(), /*timed=*/false, /*optional_outputs=*/true);
  } else {
    const OwnedBatch owned(problem_, problem_.all());
    const Batch batch = owned.view();
    reference::Evaluation evaluation(batch, shape_, precision, threads_);
    if (flips_bytes) evaluation.flip_bytes();
    for (const Step& step : problem_.pass.steps()) evaluation.run(step);
    for (const Value& value : problem_.pass.outputs()) made.outputs.push_back(evaluation.read(value));
  }
  for (const std::vector<float>& output : made.outputs) {
    if (!std::ranges::all_of(output, [](float value) { return std::isfinite(value); })) {
      fail(Code::kInternal, "case {} overflows {} even on the reference", name_, dtype_name(precision));
    }
  }
  return made;
}

std::span<const float> Answers::expected(size_t output, int sample) const {
  const Value& value = problem_.pass.outputs()[output];
  const size_t first = shape_.first_row(value.rows, sample);
  const size_t rows = shape_.first_row(value.rows, sample + 1) - first;
  return std::span(right_.outputs[output]).subspan(first * value.columns, rows * value.columns);
}

std::span<const int32_t> Answers::expected_tokens(int sample) const {
  const std::span<const int32_t> tokens = right_.totals.tokens;
  return tokens.empty() ? tokens : tokens.subspan(shape_.offsets[sample], problem_.samples[sample].length);
}

const std::vector<double>& Answers::tolerances(DType precision) {
  if (const auto known = tolerances_.find(precision); known != tolerances_.end()) return known->second;
  // The answers are themselves fp32, so plain fp32's error cannot be measured against them. It is fp16's,
  // which shows how much the case magnifies a rounding, made smaller by fp32's 13 more bits, and larger by
  // sqrt(n), since a sum of n terms in fp32 rounds n times where the reference rounds once. A flipped
  // byte is no smaller in fp32, only rarer.
  const bool wide = precision == DType::kF32;
  const double factor = wide ? 0x1p-13 * std::sqrt(longest_sum(problem_)) : 1;
  const auto [plain, totals] = run_reference(wide ? DType::kF16 : precision, /*flips_bytes=*/true);
  if (totals.tokens != right_.totals.tokens)
    fail(Code::kInternal, "case {} has tokens that a rounding changes, even on the reference", name_);
  const std::vector<bool> flips = may_flip(problem_.pass);
  std::vector<double> tolerances;
  for (size_t output = 0; output < plain.size(); ++output) {
    float error = 0;
    for (size_t i = 0; i < plain[output].size(); ++i) {
      error = std::max(error, std::fabs(plain[output][i] - right_.outputs[output][i]));
    }
    tolerances.push_back(2 * (flips[problem_.pass.outputs()[output].id] ? 1 : factor) * error);
  }
  if (problem_.cautious) std::ranges::fill(tolerances, 2 * std::ranges::max(tolerances));
  return tolerances_[precision] = std::move(tolerances);
}

}  // namespace fuseline::check
