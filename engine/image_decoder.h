// An image's file to the pixels that go into a batch. Which way it takes depends on the file alone, never on
// the load.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "engine/options.h"
#include "kernels/include/jpeg_decoder.h"
#include "preprocess/image.h"

namespace fuseline {

// Thread-safe. All models share one.
class ImageDecoder {
 public:
  // Throws if --jpeg-decoder insists on nvJPEG, and `device` cannot have it.
  ImageDecoder(JpegDecoder wish, const Device& device, ImageLimits limits);
  ImageDecoder(std::unique_ptr<GpuJpegDecoder> gpu, ImageLimits limits);

  // For the log: who decodes JPEGs, and why.
  const std::string& description() const { return description_; }

  // The upright image. One of more than `largest_staged` bytes comes back resized. Throws as `decode_image`.
  Image decode(std::string_view file, const Resize& resize, int64_t largest_staged) const;
  // The upright image for an autoencoder: with each side resized down to a multiple of its stride.
  Image decode_whole(std::string_view file, const ModelInfo& model) const;

 private:
  ImageLimits limits_;
  std::unique_ptr<GpuJpegDecoder> gpu_;  // May be null.
  std::string description_;
};

}  // namespace fuseline
