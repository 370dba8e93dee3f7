// Encoded images to upright RGB pixels, equal to Pillow's exif_transpose and convert("RGB").
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

namespace fuseline {

// 8-bit RGB, interleaved: [height, width, 3] with no padding between rows.
struct Image {
  int width = 0;
  int height = 0;
  std::unique_ptr<uint8_t[]> pixels;
  bool resized = false;  // For its holder to set, once it has made it what the model sees.

  // An image whose pixels are not initialised.
  static Image allocate(int width, int height);

  size_t bytes() const { return static_cast<size_t>(width) * static_cast<size_t>(height) * 3; }
};

struct ImageLimits {
  // Width times height, checked before any pixel is decoded. The default admits a 64-megapixel photo.
  int64_t max_pixels = int64_t{1} << 26;
  std::string_view flag = "--max-image-pixels";  // What a refusal says to raise.
};

// Decodes a JPEG, PNG or WebP file in any colour mode, and turns it as its EXIF orientation says. Alpha is
// dropped, 16-bit samples are scaled, colour profiles are not applied, and an animation gives its first
// frame. Throws kInvalidArgument for another format, a damaged or cut file, or too many pixels. Thread-safe.
// Pillow differs on one mode alone: it clips 16-bit grey at 255, which leaves the picture white.
Image decode_image(std::string_view bytes, const ImageLimits& limits = {});

}  // namespace fuseline
