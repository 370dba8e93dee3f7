// Pixels to the contents of a file. Both are thread-safe.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace fuseline {

inline constexpr int kLongestJpegSide = 65500;

// `rgb` is [height, width, 3] with no padding between rows.
std::string encode_png(std::span<const uint8_t> rgb, int width, int height);
// A baseline file with half the resolution for colour, as Pillow writes it. `quality` is from 1 to 100.
std::string encode_jpeg(std::span<const uint8_t> rgb, int width, int height, int quality);

}  // namespace fuseline
