#include "kernels/gpu/host/forms.h"

#include <algorithm>

#include "kernels/gpu/moments.h"

namespace fuseline::gpu {
namespace {

bool reads_part(const std::vector<Value>& reads, const Value& value) {
  return std::ranges::any_of(
      reads, [&](const Value& read) { return read.id == value.id && read.columns != value.columns; });
}

// How often a step or an output reads any of the value's first `columns`.
int64_t count_reads(const Pass& pass, const Value& value, int columns) {
  const auto overlaps = [&](const Value& read) { return read.id == value.id && read.first_column < columns; };
  int64_t count = std::ranges::count_if(pass.outputs(), overlaps);
  for (const Step& step : pass.steps()) count += std::ranges::count_if(step.reads(), overlaps);
  return count;
}

bool quantizes(const Step& step, const Value& value) {
  const Linear* product = byte_product(step);
  return product != nullptr && product->in.id == value.id;
}

// Then its norm needs a kernel anyway, and no moments.
bool is_read_only_as_bytes(const Pass& pass, const Value& value) {
  const auto products =
      std::ranges::count_if(pass.steps(), [&](const Step& step) { return quantizes(step, value); });
  return products > 0 && products == count_reads(pass, value, value.columns);
}

bool applies_norm(const Step& reader, const Value& value, const NormWeights& norm) {
  if (reads_part(reader.reads(), value)) return false;
  if (const auto* pool = std::get_if<Pool>(&reader.op))
    return pool->pooling != Pooling::kMax && std::ranges::count(pool->also, Pooling::kMax) == 0;
  const auto* linear = std::get_if<Linear>(&reader.op);
  if (linear == nullptr) return false;
  if (linear->quantization) return linear->residual.id != value.id || linear->activation == Activation::kNone;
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

// Whether the step's last kernel can store such bytes. Only a norm's can store 16 bits as well.
bool can_store_bytes(const Step& step, const Form& form, Scales scales, bool only_bytes) {
  if (form.pending != nullptr) return false;
  if (std::holds_alternative<Norm>(step.op)) return true;
  if (std::holds_alternative<Attention>(step.op)) return only_bytes && scales == Scales::kCalibrated;
  const auto* linear = std::get_if<Linear>(&step.op);
  if (linear == nullptr) return false;
  if (linear->norm) return true;
  return only_bytes && scales != Scales::kToken && !linear->residual && !linear->positions &&
         !linear->rotary && !(linear->quantization && linear->quantization->scales == Scales::kBlock);
}

// The value's first reader, if that is an 8-bit product of it that every batch runs. Otherwise -1.
int first_quantizer(const Pass& pass, const std::vector<bool>& optional, const Value& value) {
  const auto first = std::ranges::find_if(pass.steps(), [&](const Step& step) {
    return std::ranges::count(step.reads(), value.id, &Value::id) > 0;
  });
  return first != pass.steps().end() && quantizes(*first, value) && !optional[first->out.id] ? first->out.id
                                                                                             : -1;
}

void choose_byte_makers(const Pass& pass, std::vector<Form>& forms) {
  for (const Step& step : pass.steps()) {
    const Linear* linear = byte_product(step);
    if (linear == nullptr) continue;
    const Step& maker = pass.steps()[linear->in.id];
    const auto* norm = std::get_if<Norm>(&maker.op);
    const int columns = norm != nullptr ? norm->in.columns : maker.out.columns;  // Not the sum beside them.
    Form& form = forms[maker.out.id];
    if (form.bytes_for >= 0 || linear->in.first_column != 0 || linear->in.columns != columns) continue;
    const bool only_bytes = count_reads(pass, maker.out, columns) == 1;
    if (!can_store_bytes(maker, form, linear->quantization->scales, only_bytes)) continue;
    form.bytes_for = step.out.id;
    form.only_bytes = only_bytes;
  }
}

}  // namespace

const Linear* byte_product(const Step& step) {
  const auto* linear = std::get_if<Linear>(&step.op);
  return linear != nullptr && linear->quantization ? linear : nullptr;
}

std::vector<Form> choose_forms(const Pass& pass) {
  const std::vector<bool> optional = pass.optional_steps();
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
    if (weights != nullptr && can_store_moments(*maker) && !is_read_only_as_bytes(pass, step.out) &&
        all_readers_apply_norm(pass, step.out, *weights)) {
      forms.back() = {.owner = maker->out.id, .pending = weights};
      forms[maker->out.id].has_moments = true;
      if (maker == &step) forms.back().measured_by = first_quantizer(pass, optional, step.out);
    }
  }
  choose_byte_makers(pass, forms);
  return forms;
}

}  // namespace fuseline::gpu
