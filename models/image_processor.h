// How a model wants its images: preprocessor_config.json.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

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

// The image processor's settings, from either of the files that hold them.
Config read_image_processor(const std::filesystem::path& folder);

// What the processor does, as all of `Resize` but its patches. `usual` is the class that stands in where the
// settings name none: "ViT", "Bit", "CLIP" or "Siglip". Throws kUnsupported for one that does more than
// resize, crop the centre, rescale and normalise, or whose results have no fixed size or another than
// `required`.
Resize processing_of(const Config& processor, std::string_view usual, std::optional<ImageSize> required);

}  // namespace fuseline
