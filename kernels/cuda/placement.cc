#include "kernels/cuda/placement.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/arena_plan.h"
#include "kernels/cuda/sm90/attention.h"

namespace fuseline::gpu {

Placement::Placement(const Pass& pass, const BatchRules& rules, bool guarded) : forms_(choose_forms(pass)) {
  std::vector<int> last = pass.last_uses();
  for (size_t id = 0; id < last.size(); ++id)
    last[forms_[id].owner] = std::max(last[forms_[id].owner], last[id]);

  std::vector<BufferUse> uses;
  const auto reserve = [&](const Value& value, int columns, int stride, int row_group = 1) {
    const Place& place = buffers_.emplace_back(Place{0, columns, stride, value.rows, row_group});
    uses.push_back({place.bytes(rules.most_rows(value.rows)), value.id, last[value.id]});
    return uses.size() - 1;
  };
  for (const Step& step : pass.steps()) {
    const Value& value = step.out;
    const Form& form = forms_[value.id];
    buffer_of_.push_back(form.owner == value.id
                             ? reserve(value, value.columns, round_up(value.columns, kVector))
                             : buffer_of_[form.owner]);
    const int width = value.columns / kMomentColumns * static_cast<int>(sizeof(float2) / sizeof(uint16_t));
    if (form.has_moments) reserve(value, width, width, kMomentRows);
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
      margin = std::max(margin, sm90::kRowsBeforeOperands * buffers_[buffer_of_[value.id]].row_bytes());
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

MomentsPlace Placement::moments_to_read(const Value& value) const {
  const NormWeights* norm = pending(value);
  if (norm == nullptr) return {};
  return {buffers_[buffer_of_[value.id] + 1], norm->epsilon, norm->subtracts_mean()};
}

MomentsPlace Placement::moments_to_write(const Value& value) const {
  return {forms_[value.id].has_moments ? buffers_[buffer_of_[value.id] + 1] : Place{}};
}

}  // namespace fuseline::gpu
