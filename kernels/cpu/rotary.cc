#include "kernels/cpu/rotary.h"

#include <algorithm>
#include <cmath>

namespace fuseline::cpu {
namespace {

std::shared_ptr<const Buffer> make_turns(const std::vector<float>& frequencies, Setup& setup) {
  const int64_t half = std::ssize(frequencies);
  auto turns = std::make_shared<const Buffer>(sizeof(float) * setup.capacity.tokens * 2 * half);
  setup.team.for_each(setup.capacity.tokens, [&](int64_t place, int /*thread*/) {
    float* row = turns->floats() + place * 2 * half;
    for (int64_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(place) * frequencies[i];
      row[i] = std::cos(angle);
      row[half + i] = std::sin(angle);
    }
  });
  setup.weight_bytes += static_cast<int64_t>(turns->bytes());
  return turns;
}

}  // namespace

RowRotary::RowRotary(const Linear& op, Setup& setup)
    : size_(op.rotary.head_size()),
      first_key_(static_cast<int>(op.weights[0].matrix.rows)),
      first_value_(first_key_ + static_cast<int>(op.weights[1].matrix.rows)),
      query_norm_(op.rotary.query_norm, setup),
      key_norm_(op.rotary.key_norm, setup) {
  std::shared_ptr<const Buffer>& turns = setup.turns[op.rotary.frequencies];
  if (!turns) turns = make_turns(op.rotary.frequencies, setup);
  turns_ = turns;
}

void RowRotary::apply(float* row, int first, int columns, int place) const {
  for (int c = first; c < std::min(first + columns, first_value_); c += size_) {
    if (query_norm_) (c < first_key_ ? query_norm_ : key_norm_).apply(row + c, row + c);
    rotate_row(row + c, turns_->floats() + int64_t{place} * size_, size_);
  }
}

}  // namespace fuseline::cpu
