// How a model wants its images: preprocessor_config.json.
#pragma once

#include <array>
#include <filesystem>

#include "kernels/include/resize.h"
#include "models/config.h"

namespace fuseline {

struct ImageSize {
  int width = 0;
  int height = 0;

  // One number, [height, width], or an object with those two keys.
  static ImageSize from(const Config& value, ImageSize fallback);

  bool operator==(const ImageSize&) const = default;
};

// Channel c of the resized image becomes `byte * scale[c] + shift[c]`. The defaults are ViTImageProcessor's.
struct ImageProcessor {
  Filter filter = Filter::kBilinear;
  std::array<float, 3> scale = {2 / 255.F, 2 / 255.F, 2 / 255.F};
  std::array<float, 3> shift = {-1, -1, -1};

  // Throws kUnsupported for a processor that does more than resize to `size`, rescale and normalise.
  static ImageProcessor read(const std::filesystem::path& folder, ImageSize size);
};

}  // namespace fuseline
