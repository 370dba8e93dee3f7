// Which characters stand side by side in some token.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "preprocess/text/chunk.h"

namespace fuseline::tokenize {

// A Bloom filter: a few seams that were never added seem present, which only forgoes a cut.
class SeamSet {
 public:
  explicit SeamSet(size_t tokens = 0) : bits_(std::bit_ceil(4096 + (16 * tokens))) {}

  void add(Seam seam) { bits_[bit(seam)] = true; }

  // `token` is valid UTF-8.
  void add_inside(std::string_view token) {
    if (token.empty()) return;
    size_t position = 0;
    for (Seam seam{.after = next_char(token, position)}; position < token.size();) {
      seam = {seam.after, next_char(token, position)};
      add(seam);
    }
  }

  bool may_hold(Seam seam) const { return bits_[bit(seam)]; }

 private:
  size_t bit(Seam seam) const {
    const uint64_t key = (uint64_t{seam.before} << 32) | seam.after;
    return (key * 0x9E3779B97F4A7C15U) >> std::countl_zero(uint64_t{bits_.size() - 1});
  }

  std::vector<bool> bits_;
};

}  // namespace fuseline::tokenize
