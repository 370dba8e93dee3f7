#include "engine/image_decoder.h"

#include <algorithm>
#include <utility>

#include "preprocess/image_reader.h"

namespace fuseline {
namespace {

// A back end stages resampling tables that grow with an image's sides, however few its bytes.
constexpr int kLongestStagedSide = 4096;

// Resizes as it decodes, and leaves the result lying as the file does.
Image read_resized(ImageReader& reader, const Resize& resize, GpuJpegDecoder* gpu) {
  const Turn turn = reader.turn();
  const StoredImage stored = {reader.width(), reader.height(), turn.from_right, turn.from_bottom,
                              turn.transposed};
  Image image = turn.transposed ? Image::allocate(resize.height, resize.width)
                                : Image::allocate(resize.width, resize.height);
  if (gpu != nullptr && GpuJpegDecoder::suits(stored, resize)) {
    const std::string plain = reader.plain_jpeg();
    if (!plain.empty() && gpu->decode(plain, stored, resize, image.pixels.get())) return image;
  }
  const auto read = [&](uint8_t* rows, int count) { reader.read_rows(rows, count); };
  resize_rows(stored, read, resize, image.pixels.get());
  return image;
}

}  // namespace

ImageDecoder::ImageDecoder(JpegDecoder wish, const Device& device, ImageLimits limits) : limits_(limits) {
  if (wish == JpegDecoder::kCpu) {
    description_ = "JPEGs are decoded by libjpeg: --jpeg-decoder cpu asks for it";
    return;
  }
  try {
    *this = ImageDecoder(open_jpeg_decoder(device), limits);
  } catch (const Error& error) {
    if (wish == JpegDecoder::kNvjpeg)
      fail(error.code(), "cannot use --jpeg-decoder nvjpeg: {}", error.what());
    description_ = text("JPEGs are decoded by libjpeg: {}", error.what());
  }
}

ImageDecoder::ImageDecoder(std::unique_ptr<GpuJpegDecoder> gpu, ImageLimits limits)
    : limits_(limits),
      gpu_(std::move(gpu)),
      description_(text("large JPEGs are decoded by {}, and the others by libjpeg", gpu_->description())) {}

Image ImageDecoder::decode(std::string_view file, const Resize& resize, int64_t largest_staged) const {
  const std::unique_ptr<ImageReader> reader = open_image(file, limits_);
  const ImageView size{.width = reader->width(), .height = reader->height()};
  const bool staged =
      size.bytes() <= largest_staged && std::max(size.width, size.height) <= kLongestStagedSide;
  Image image =
      turn_upright(staged ? reader->read_all() : read_resized(*reader, resize, gpu_.get()), reader->turn());
  image.resized = !staged;
  return image;
}

Image ImageDecoder::decode_whole(std::string_view file, const ModelInfo& model) const {
  const ImageLimits own{model.max_image_pixels, "--max-vae-pixels"};
  Image image = decode_image(file, limits_.max_pixels < own.max_pixels ? limits_ : own);
  const int stride = model.latent_stride;
  const Resize resize{.width = image.width / stride * stride,
                      .height = image.height / stride * stride,
                      .filter = Filter::kLanczos};
  if (resize.width == 0 || resize.height == 0) {
    fail(Code::kInvalidArgument, "the image has {} x {} pixels, but {} needs {} along each side; scale it up",
         image.width, image.height, model.name, stride);
  }
  if (resize.width == image.width && resize.height == image.height) return image;
  Image resized = Image::allocate(resize.width, resize.height);
  resize_on_host({image.pixels.get(), image.width, image.height}, resize, resized.pixels.get());
  return resized;
}

}  // namespace fuseline
