// Our check of a JPEG's scan, against libjpeg: a file that it passes must decode, and to the same pixels.
#include <algorithm>

#include "preprocess/image_reader.h"
#include "tests/fuzz/small_jpeg.h"
#include "tests/fuzz/target.h"

namespace fuseline::fuzz {
namespace {

void read_jpeg(std::string_view input) {
  const ImageLimits limits = {.max_pixels = 1 << 14};
  const std::unique_ptr<ImageReader> reader = open_image(input, limits);
  const std::string plain = reader->plain_jpeg();
  if (plain.empty()) {
    turn_upright(reader->read_all(), reader->turn());
    fail(Code::kUnsupported, "it decodes, but has no plain form");
  }
  try {
    const Image original = reader->read_all();
    const std::unique_ptr<ImageReader> again = open_image(plain, limits);
    require(again->plain_jpeg() == plain);
    const Image copy = again->read_all();
    require(copy.width == original.width && copy.height == original.height);
    require(std::equal(copy.pixels.get(), copy.pixels.get() + copy.bytes(), original.pixels.get()));
  } catch (const Error& error) {
    fail(Code::kInternal, "libjpeg refuses a scan that passed: {}", error.what());
  }
}

}  // namespace

Target jpeg_target() {
  return {.seeds = {small_jpeg({}), small_jpeg({.grey = true, .orientation = 6}),
                    small_jpeg({.luma_width = 2, .restart_interval = 1}),
                    small_jpeg({.luma_width = 2, .luma_height = 2, .orientation = 3})},
          .run = read_jpeg};
}

}  // namespace fuseline::fuzz
