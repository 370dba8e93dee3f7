#include "kernels/check/cases.h"

#include <algorithm>
#include <array>

namespace fuseline::check {

Problem Case::problem() const {
  Draft draft(name);
  write(draft);
  return std::move(static_cast<Problem&>(draft));
}

std::optional<ByteType> Case::lacks(const DeviceInfo& device) const {
  for (const ByteType type : {ByteType::kInt8, ByteType::kFp8}) {
    const bool needed = name.find("bytes_" + std::string(byte_type_name(type))) != std::string::npos;
    if (needed && std::ranges::count(device.byte_types, type) == 0) return type;
  }
  return std::nullopt;
}

const std::vector<Case>& all_cases() {
  static const std::vector<Case> table = [] {
    std::vector<Case> cases;
    add_linear_cases(cases);
    add_gate_and_rotary_cases(cases);
    add_attention_cases(cases);
    add_row_cases(cases);
    add_crop_cases(cases);
    add_norm_kind_cases(cases);
    add_chain_cases(cases);
    add_layer_cases(cases);
    add_byte_cases(cases);
    add_byte_chain_cases(cases);
    add_picture_cases(cases);
    add_generation_cases(cases);
    return cases;
  }();
  return table;
}

void add_short_sequences(Draft& draft) { draft.sequences({1, 2, 3, 4, 5, 7, 9, 11, 17, 24}); }

void add_row_counts(Draft& draft, Reach reach) {
  if (reach == Reach::kSmall) {
    draft.batches_of_tokens(std::array{129, 1, 300, 17});
    return;
  }
  draft.batches_of_tokens(std::array{257, 1,  64,  7, 128, 8,  65,  9,  255, 15, 127, 16,
                                     256, 17, 129, 2, 63,  31, 193, 33, 191, 47, 385, 601});
  if (reach == Reach::kThousands) draft.batches_of_tokens(std::array{4223, 1025, 17001, 2113, 8500, 3, 4097});
}

}  // namespace fuseline::check
