#include "kernels/cuda/forms.h"

#include <algorithm>

#include "kernels/gpu/moments.h"

namespace fuseline::gpu {
namespace {

bool applies_norm(const Step& reader, const Value& value) {
  const auto is_part = [&](const Value& read) {
    return read.id == value.id && read.columns != value.columns;
  };
  if (std::ranges::any_of(reader.reads(), is_part)) return false;
  if (const auto* pool = std::get_if<Pool>(&reader.op)) return pool->pooling != Pooling::kMax;
  const auto* linear = std::get_if<Linear>(&reader.op);
  if (linear == nullptr) return false;
  if (linear->in.id == value.id) return !linear->residual && !linear->positions;
  return linear->activation == Activation::kNone;
}

bool all_readers_apply_norm(const Pass& pass, const Value& value) {
  const auto is_value = [&](const Value& read) { return read.id == value.id; };
  return std::ranges::none_of(pass.outputs(), is_value) &&
         std::ranges::all_of(pass.steps(), [&](const Step& step) {
           return std::ranges::none_of(step.reads(), is_value) || applies_norm(step, value);
         });
}

bool can_store_moments(const Step& step) {
  return std::holds_alternative<Linear>(step.op) && can_keep_moments(step.out.columns);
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
    } else if (const auto* norm = std::get_if<Norm>(&step.op); norm != nullptr && !norm->residual) {
      maker = &pass.steps()[norm->in.id];
      const auto* before = std::get_if<Linear>(&maker->op);
      if (before != nullptr && !before->norm && maker->out.columns == step.out.columns)
        weights = &norm->weights;
    }
    if (weights != nullptr && can_store_moments(*maker) && all_readers_apply_norm(pass, step.out)) {
      forms.back() = {.owner = maker->out.id, .pending = weights};
      forms[maker->out.id].has_moments = true;
    }
  }
  return forms;
}

}  // namespace fuseline::gpu
