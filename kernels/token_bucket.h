// The sizes for which a GPU chooses kernels and captures a graph. They are the tuning database's bins too.
#pragma once

#include <algorithm>
#include <bit>

namespace fuseline {

// The size that serves a batch of `tokens`: 16, 32, then steps of 64, then eight steps to each doubling.
constexpr int token_bucket(int tokens, int capacity) {
  const auto power = static_cast<int>(std::bit_floor(static_cast<unsigned>(tokens)));
  const int step = tokens <= 32 ? 16 : std::max(64, power / 8);
  return std::min((tokens + step - 1) / step * step, capacity);
}

}  // namespace fuseline
