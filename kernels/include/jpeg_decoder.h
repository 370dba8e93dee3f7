// Large JPEGs, decoded by a GPU's JPEG engines and resized beside them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "kernels/include/devices.h"
#include "kernels/include/resize_rows.h"

namespace fuseline {

// It takes all its memory when it opens, and runs beside the device's back end. Thread-safe.
class GpuJpegDecoder {
 public:
  // A smaller image costs the host little. The other limits set the size of the buffers.
  static constexpr int kLeastPixels = 2'000'000;
  static constexpr int kMostPixels = 6144 * 4096;
  static constexpr int kLongestSide = 8192;
  static constexpr int kLongestResizedSide = 1024;
  static constexpr size_t kLargestFile = size_t{32} << 20;

  static bool suits(const StoredImage& image, const Resize& op) {
    const int64_t pixels = int64_t{image.width} * image.height;
    return pixels >= kLeastPixels && pixels <= kMostPixels &&
           std::max(image.width, image.height) <= kLongestSide &&
           std::max(op.width, op.height) <= kLongestResizedSide;
  }

  virtual ~GpuJpegDecoder() = default;

  // For the log: "nvJPEG 12.3.5 on the 7 JPEG engines of cuda:0".
  virtual std::string description() const = 0;

  // As `resize_rows`, but from a file. Blocks; calls that wait together are decoded together, which changes
  // no result. Returns false for a file that it does not take, and throws kUnavailable if the GPU fails. The
  // engines do not notice damage, so `file` must be a baseline JPEG that is known to be sound.
  virtual bool decode(std::string_view file, const StoredImage& image, const Resize& op, uint8_t* out) = 0;
};

// Throws an `Error` that says why there is none: the device is no GPU, or nvJPEG or memory is missing.
std::unique_ptr<GpuJpegDecoder> open_jpeg_decoder(const Device& device);

}  // namespace fuseline
