// `resize_on_host` for an image that arrives a few rows at a time, and may be stored on its side. Only a band
// of it is ever in memory, so a photo goes from its decoder to its small self inside one core's cache.
#pragma once

#include <cstdint>
#include <functional>

#include "kernels/include/resize.h"

namespace fuseline {

// Writes the next `count` rows of 8-bit RGB to `out`, with no padding between them.
using ReadRows = std::function<void(uint8_t* out, int count)>;

struct StoredImage {
  int width = 0;
  int height = 0;
  // What would turn it upright: reverse each row, reverse the order of the rows, and then swap the axes.
  bool from_right = false;
  bool from_bottom = false;
  bool transposed = false;
};

// Writes the result lying as the stored image does. Turning that upright gives the same bytes as
// turning first and then resizing. `read` is asked for every row once and in order, even for those that a
// crop drops, and may throw.
void resize_rows(const StoredImage& image, const ReadRows& read, const Resize& op, uint8_t* out);

}  // namespace fuseline
