// Images of any size to the patch rows that a vision model multiplies.
#pragma once

#include <array>
#include <cstdint>

namespace fuseline {

// 8-bit RGB, interleaved: [height, width, 3] with no padding between rows.
struct ImageView {
  const uint8_t* pixels = nullptr;
  int width = 0;
  int height = 0;
  // It has been through `resize_on_host` or its like, so `Resize` takes it as it is. Its size cannot tell
  // that: a crop enlarges an image that has the final size.
  bool resized = false;
  // In place of `pixels`: an image processor's result, [3, height, width] in the op's own size. `Resize` only
  // cuts it into patches, with no scale or shift.
  const float* values = nullptr;

  int64_t bytes() const { return (values != nullptr ? int64_t{sizeof(float)} : 1) * 3 * width * height; }
};

// Pillow's antialiasing filters.
enum class Filter : uint8_t { kBilinear, kBicubic, kLanczos };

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
  // transformers' image processors do; an odd margin's larger half is right and below. The shorter side gets
  // this length, and the other keeps its proportion, rounded down:
  int short_side = 0;
  // Or every image gets this size:
  int uncropped_width = 0;
  int uncropped_height = 0;

  int rows_an_image() const { return leading_rows + (width / patch) * (height / patch); }
  int columns() const { return 3 * patch * patch; }
};

// The resize and the crop of `pixels` alone, on the calling thread, into [op.height, op.width, 3].
void resize_on_host(const ImageView& image, const Resize& op, uint8_t* out);

}  // namespace fuseline
