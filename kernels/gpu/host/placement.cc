#include "kernels/gpu/host/placement.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/arena_plan.h"
#include "kernels/gpu/attention.h"

namespace fuseline::gpu {
namespace {

// Such a step may keep raw rows, or a sum, where its result would be.
bool runs_norm(const Step& step) {
  const auto* linear = std::get_if<Linear>(&step.op);
  return std::holds_alternative<Norm>(step.op) || (linear != nullptr && linear->norm);
}

}  // namespace

Placement::Placement(const Pass& pass, const BatchRules& rules, bool guarded) : forms_(choose_forms(pass)) {
  std::vector<int> last = pass.last_uses();
  for (size_t id = 0; id < last.size(); ++id) {
    // `Backend::replay` reads the inputs again.
    if (std::holds_alternative<Input>(pass.steps()[id].op)) last[id] = static_cast<int>(last.size());
    last[forms_[id].owner] = std::max(last[forms_[id].owner], last[id]);
  }

  std::vector<BufferUse> uses;
  const auto reserve = [&](const Place& place, int first_step, int last_step) {
    buffers_.push_back(place);
    uses.push_back({place.bytes(rules.most_rows(place.rows)), first_step, last_step});
    return uses.size() - 1;
  };
  for (const Step& step : pass.steps()) {
    const Value& value = step.out;
    const Form& form = forms_[value.id];
    const int stride = form.only_bytes && !runs_norm(step) ? 0 : round_up(value.columns, kVector);
    buffer_of_.push_back(form.owner == value.id
                             ? reserve({0, value.columns, stride, value.rows}, value.id, last[value.id])
                             : buffer_of_[form.owner]);
    const int parts = form.measured_by >= 0 ? 1 : value.columns / kMomentColumns;
    if (form.has_moments)
      reserve({0, parts, parts, value.rows, kMomentRows, sizeof(float2)}, value.id, last[value.id]);

    bytes_of_.push_back(uses.size());
    const Linear* linear = byte_product(step);
    if (linear == nullptr) continue;
    const Value& in = linear->in;
    const int stored = forms_[in.id].bytes_for == value.id ? in.id : value.id;
    reserve({0, in.columns, round_up(in.columns, kVectorBytes), in.rows, 1, 1}, stored, value.id);
    const int groups = scale_groups(linear->quantization->scales, in.columns);
    if (groups > 0) reserve({0, groups, groups, in.rows, kScaleRows, sizeof(float)}, stored, value.id);
  }
  const ArenaPlan arena = plan_arena(uses, guarded);
  const size_t margin = front_margin(pass);
  for (size_t i = 0; i < uses.size(); ++i) buffers_[i].offset = margin + arena.offsets[i];
  arena_bytes_ = margin + arena.bytes;
}

size_t Placement::front_margin(const Pass& pass) const {
  size_t margin = 0;
  for (const Step& step : pass.steps()) {
    if (!std::holds_alternative<Attention>(step.op)) continue;
    for (const Value& value : step.reads())
      margin = std::max(margin, kRowsBeforeOperands * buffers_[buffer_of_[value.id]].row_bytes());
  }
  return margin;
}

Place Placement::of(const Value& value) const {
  if (!value) return {};
  Place place = buffers_[buffer_of_[value.id]];
  place.offset += value.first_column * sizeof(uint16_t);
  place.columns = value.columns;
  return place;
}

Place Placement::aligned(const Step& step, const Value& value) const {
  if (value.first_column % kVector != 0) {
    fail(Code::kUnsupported, "{}: on a GPU a column range must start at a multiple of {}, not at {}",
         step.name, kVector, value.first_column);
  }
  return of(value);
}

BytesPlace Placement::bytes_for(const Step& step) const {
  const auto* linear = std::get_if<Linear>(&step.op);
  if (linear == nullptr || !linear->quantization) return {};
  const size_t first = bytes_of_[step.out.id];
  const Scales kind = linear->quantization->scales;
  return {buffers_[first], kind == Scales::kCalibrated ? Place{} : buffers_[first + 1],
          linear->quantization->type, kind};
}

MomentsPlace Placement::moments_to_read(const Value& value) const {
  const NormWeights* norm = pending(value);
  if (norm == nullptr) return {};
  return {buffers_[buffer_of_[value.id] + 1], norm->epsilon, norm->subtracts_mean(),
          form(value).measured_by >= 0};
}

MomentsPlace Placement::moments_to_write(const Value& value) const {
  return {form(value).has_moments && form(value).measured_by < 0 ? buffers_[buffer_of_[value.id] + 1]
                                                                 : Place{}};
}

}  // namespace fuseline::gpu
