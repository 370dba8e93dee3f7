// Images of any size to the patch rows that a vision model multiplies.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace fuseline {

// 8-bit RGB, interleaved: [height, width, 3] with no padding between rows.
struct ImageView {
  const uint8_t* pixels = nullptr;
  int width = 0;
  int height = 0;

  int64_t bytes() const { return int64_t{3} * width * height; }
};

// Pillow's antialiasing filters.
enum class Filter : uint8_t { kBilinear, kBicubic };

// Resizes each image to the bytes that Pillow gives, maps channel c to `byte * scale[c] + shift[c]`, and cuts
// the result into square patches. A sequence's rows are `leading_rows` of zeros (the class token's place) and
// then its patches, row by row. A patch's columns run [channel, y, x], as a convolution's weights do. Pixels
// right of or below the last whole patch are dropped. A `Linear` with `positions` completes the embedding.
struct Resize {
  int width = 0;
  int height = 0;
  Filter filter = Filter::kBilinear;
  std::array<float, 3> scale{};
  std::array<float, 3> shift{};
  int patch = 0;
  int leading_rows = 0;

  // With either of these the image is resized to more than `width` by `height`, and its centre is cut out, as
  // transformers' image processors do. The shorter side gets this length, and the other keeps its proportion:
  int short_side = 0;
  // Or every image gets this size:
  int uncropped_width = 0;
  int uncropped_height = 0;

  int rows_an_image() const { return leading_rows + (width / patch) * (height / patch); }
  int columns() const { return 3 * patch * patch; }
};

// One axis of a resize in Pillow's fixed point. Output i is
// clamp((2^21 + sum over t < count[i] of in[first[i] + t] * weights[i * taps + t]) >> 22, 0, 255).
struct ResampleTable {
  static constexpr int kFractionBits = 22;

  int taps = 0;
  std::vector<int32_t> first;
  std::vector<int32_t> count;
  std::vector<int32_t> weights;
};

ResampleTable resample_table(int from, int to, Filter filter);

// Pillow rounds to bytes after each axis. It takes the horizontal one first, but for a very tall image that
// gets shorter.
bool resamples_vertically_first(const ImageView& image, int to_height);

// The resize alone, on the calling thread, into [height, width, 3]. For an image too large to stage: `Resize`
// leaves the bytes of an image that has its size already.
void resize_on_host(const ImageView& image, int width, int height, Filter filter, uint8_t* out);

}  // namespace fuseline
