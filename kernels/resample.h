// What a `Resize` does to images of one shape, as tables of integers. Every back end works from these, so all
// round alike.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/include/resize_rows.h"

namespace fuseline {

// One axis in Pillow's fixed point. It reads only the `extent` pixels from `origin` on. With `in` at the
// first of them, output i is clamp((2^21 + sum over t < count[i] of in[first[i] + t] * weights[i * taps + t])
// >> 22, 0, 255).
struct ResampleTable {
  static constexpr int kFractionBits = 22;

  int origin = 0;
  int extent = 0;
  int taps = 0;
  std::vector<int32_t> first;
  std::vector<int32_t> count;
  std::vector<int32_t> weights;

  int outputs() const { return static_cast<int>(first.size()); }
};

// The axes are the stored image's. A crop is in the tables: they have only the outputs that it keeps.
struct Resampling {
  Resampling(const Resize& op, const StoredImage& image);

  ResampleTable across;
  ResampleTable down;
  bool down_first = false;  // The order shows, as Pillow rounds to bytes after each axis.
};

// Whether the image is its own result.
bool needs_no_resampling(const Resize& op, const ImageView& image);

// Copies `count` rows of the part that the tables read, from its row `first` on, with no padding between
// them.
void copy_window(const ImageView& image, const Resampling& resampling, int first, int count, uint8_t* out);

}  // namespace fuseline
