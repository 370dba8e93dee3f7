#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/status.h"
#include "kernels/batch_shape.h"
#include "kernels/check/check.h"
#include "kernels/reference/ops.h"

namespace fuseline::check {
namespace {

// The most terms that any one sum of the problem has.
int longest_sum(const Problem& problem) {
  int longest = std::ranges::max(problem.samples, {}, &Sample::length).length;
  for (const Step& step : problem.pass.steps()) {
    for (const Value& value : step.reads()) longest = std::max(longest, value.columns);
    if (std::holds_alternative<Embed>(step.op)) longest = std::max(longest, step.out.columns);
  }
  return longest;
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
    : name_(source.name), problem_(source.problem()), threads_(threads), offsets_{0} {
  for (const Sample& sample : problem_.samples) offsets_.push_back(offsets_.back() + sample.length);
  outputs_ = run_reference(DType::kF32, /*flips_bytes=*/false);
}

std::vector<std::vector<float>> Answers::run_reference(DType precision, bool flips_bytes) const {
  Picks all(problem_.samples.size());
  std::iota(all.begin(), all.end(), 0);
  const OwnedBatch owned(problem_, all);
  const Batch batch = owned.view();
  reference::Evaluation evaluation(batch, BatchRules(problem_.pass, room_for(problem_, all)).check(batch),
                                   precision, threads_);
  if (flips_bytes) evaluation.flip_bytes();
  for (const Step& step : problem_.pass.steps()) evaluation.run(step);
  std::vector<std::vector<float>> outputs;
  for (const Value& value : problem_.pass.outputs()) {
    const std::vector<float>& output = outputs.emplace_back(evaluation.read(value));
    if (!std::ranges::all_of(output, [](float value) { return std::isfinite(value); })) {
      fail(Code::kInternal, "case {} overflows {} even on the reference", name_, dtype_name(precision));
    }
  }
  return outputs;
}

std::span<const float> Answers::expected(size_t output, int sample) const {
  const Value& value = problem_.pass.outputs()[output];
  const bool tokens = value.rows == Rows::kTokens;
  const size_t first = tokens ? offsets_[sample] : sample;
  const size_t rows = tokens ? problem_.samples[sample].length : 1;
  return std::span(outputs_[output]).subspan(first * value.columns, rows * value.columns);
}

const std::vector<double>& Answers::tolerances(DType precision) {
  if (const auto known = tolerances_.find(precision); known != tolerances_.end()) return known->second;
  // The answers are themselves fp32, so plain fp32's error cannot be measured against them. It is fp16's,
  // which shows how much the case magnifies a rounding, made smaller by fp32's 13 more bits, and larger by
  // sqrt(n), since a sum of n terms in fp32 rounds n times where the reference rounds once. A flipped
  // byte is no smaller in fp32, only rarer.
  const bool wide = precision == DType::kF32;
  const double factor = wide ? 0x1p-13 * std::sqrt(longest_sum(problem_)) : 1;
  const std::vector<std::vector<float>> plain =
      run_reference(wide ? DType::kF16 : precision, /*flips_bytes=*/true);
  const std::vector<bool> flips = may_flip(problem_.pass);
  std::vector<double> tolerances;
  for (size_t output = 0; output < plain.size(); ++output) {
    float error = 0;
    for (size_t i = 0; i < plain[output].size(); ++i) {
      error = std::max(error, std::fabs(plain[output][i] - outputs_[output][i]));
    }
    tolerances.push_back(2 * (flips[problem_.pass.outputs()[output].id] ? 1 : factor) * error);
  }
  if (problem_.cautious) std::ranges::fill(tolerances, 2 * std::ranges::max(tolerances));
  return tolerances_[precision] = std::move(tolerances);
}

}  // namespace fuseline::check
