#include "kernels/cuda/forms.h"

#include <algorithm>

#include "kernels/gpu/moments.h"

namespace fuseline::gpu {
namespace {

bool reads_part(const std::vector<Value>& reads, const Value& value) {
  return std::ranges::any_of(
      reads, [&](const Value& read) { return read.id == value.id && read.columns != value.columns; });
}

bool applies_norm(const Step& reader, const Value& value, const NormWeights& norm) {
  if (reads_part(reader.reads(), value)) return false;
  if (const auto* pool = std::get_if<Pool>(&reader.op))
    return pool->pooling != Pooling::kMax && std::ranges::count(pool->also, Pooling::kMax) == 0;
  const auto* linear = std::get_if<Linear>(&reader.op);
  if (linear == nullptr) return false;
  if (linear->rotary.query_norm && norm.bias) return false;  // It would give the heads a bias.
  if (linear->in.id == value.id) return !linear->residual && !linear->positions;
  return linear->activation == Activation::kNone;
}

bool all_readers_apply_norm(const Pass& pass, const Value& value, const NormWeights& norm) {
  const auto is_value = [&](const Value& read) { return read.id == value.id; };
  return !reads_part(pass.outputs(), value) && std::ranges::all_of(pass.steps(), [&](const Step& step) {
    return std::ranges::none_of(step.reads(), is_value) || applies_norm(step, value, norm);
  });
}

bool can_store_moments(const Step& step) {
  const auto* linear = std::get_if<Linear>(&step.op);
  return linear != nullptr && !linear->gated && !linear->rotary && can_keep_moments(step.out.columns);
}

}  // namespace

std::vector<Form> choose_forms(const Pass& pass) {
  std::vector<Form> forms;
  for (const Step& step : pass.steps()) {
    forms.push_back({.owner = step.out.id});
    const Step* maker = &step;
    const NormWeights* weights = nullptr;
    if (const auto* linear = std::get_if<Linear>(&step.op); linear != nullptr && linear->norm) {
      weights = &linear->norm;
    } else if (const auto* norm = std::get_if<Norm>(&step.op);
               norm != nullptr && !norm->residual && !norm->inner && !norm->keeps_sum) {
      maker = &pass.steps()[norm->in.id];
      const auto* before = std::get_if<Linear>(&maker->op);
      if (before != nullptr && !before->norm && maker->out.columns == step.out.columns)
        weights = &norm->weights;
    }
    if (weights != nullptr && can_store_moments(*maker) && all_readers_apply_norm(pass, step.out, *weights)) {
      forms.back() = {.owner = maker->out.id, .pending = weights};
      forms[maker->out.id].has_moments = true;
    }
  }
  return forms;
}

}  // namespace fuseline::gpu
