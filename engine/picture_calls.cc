// EncodeImage and DecodeLatents: an autoencoder's two directions.
#include <algorithm>
#include <cstring>

#include "engine/tasks.h"
#include "preprocess/image_encoding.h"

namespace fuseline {
namespace {

class EncodeImageCall final : public TaskCall<EncodeImageOptions, EncodeImageReply> {
 public:
  using TaskCall::TaskCall;

 private:
  void settle_options() override { require_inputs<ImageInput>("is not an image's file; send one"); }

  // An image's size is not known until it is opened.
  int64_t result_bytes(size_t /*index*/) const override {
    const ModelInfo& info = model().info;
    return int64_t{sizeof(float)} * 2 * info.latent_channels * info.max_input_tokens;
  }

  void allocate() override {
    Call::allocate();
    latents_.resize(request().inputs.size());
  }

  void set_image(size_t index, std::shared_ptr<const Image> image) override {
    const PictureSize size{image->width, image->height};
    Latents& latents = latents_[index];
    latents.width = size.width / model().info.latent_stride;
    latents.height = size.height / model().info.latent_stride;
    const int64_t places = int64_t{latents.width} * latents.height;
    set_picture(index, {.image = std::move(image), .picture = size}, places, places);
  }

  void fill(EncodeImageReply& reply) override {
    const Autoencoder& autoencoder = model().autoencoder.value();
    for (size_t i = 0; i < latents_.size(); ++i) {
      const std::vector<float> rows = std::exchange(token_rows_[i], {});
      latents_[i].means = autoencoder.latents_of_rows(rows, options_.scaled);
      if (options_.deviations) latents_[i].deviations = autoencoder.deviations_of_rows(rows, options_.scaled);
    }
    reply.latents = std::move(latents_);
  }

  std::vector<Latents> latents_;
};

class DecodeLatentsCall final : public TaskCall<DecodeLatentsOptions, DecodeLatentsReply> {
 public:
  using TaskCall::TaskCall;

 private:
  const LatentInput& latents(size_t index) const { return std::get<LatentInput>(request().inputs[index]); }
  // Of the image, once the latents are checked.
  PictureSize size(size_t index) const {
    const int stride = model().info.latent_stride;
    return {static_cast<int>(latents(index).width * stride),
            static_cast<int>(latents(index).height * stride)};
  }

  PassKind first_pass(size_t /*index*/) const override { return PassKind::kDecodeLatents; }

  void settle_options() override {
    if (options_.jpeg_quality < 1 || options_.jpeg_quality > 100)
      fail(Code::kInvalidArgument, "jpeg_quality is {}, but must be from 1 to 100", options_.jpeg_quality);
    for (size_t i = 0; i < request().inputs.size(); ++i) check_shape(i);
  }

  void check_shape(size_t index) const {
    const ModelInfo& info = model().info;
    const auto& [channels, height, width, bytes, type] = latents(index);
    if (channels != 0 && channels != info.latent_channels) {
      fail(Code::kInvalidArgument,
           "input {} has {} channels, but {} takes {}; send [channels, height, width] from a model that fits "
           "it",
           index, channels, info.name, info.latent_channels);
    }
    if (height < 1 || width < 1) {
      fail(Code::kInvalidArgument,
           "input {} has a height of {} and a width of {}; give both, as the image's divided by {}", index,
           height, width, info.latent_stride);
    }
    if (height > info.max_input_tokens / width) {
      fail(Code::kInvalidArgument,
           "input {} is for an image of {} x {} pixels, but the limit is {} in all; send smaller latents, or "
           "raise --max-vae-pixels",
           index, width * info.latent_stride, height * info.latent_stride, info.max_image_pixels);
    }
    if (const int64_t values = info.latent_channels * height * width;
        bytes.size() != values * size_of(type)) {
      fail(Code::kInvalidArgument, "input {} has {} values in {}, but [{}, {}, {}] has {}", index,
           static_cast<double>(bytes.size()) / static_cast<double>(size_of(type)), dtype_name(type),
           info.latent_channels, height, width, values);
    }
    if (const int side = std::max(size(index).width, size(index).height);
        options_.format == ImageFormat::kJpeg && side > kLongestJpegSide) {
      fail(Code::kInvalidArgument,
           "input {} is for an image with a side of {} pixels, but a JPEG's ends at {}; ask for PNG", index,
           side, kLongestJpegSide);
    }
  }

  // The image, and the latents once more as floats.
  int64_t result_bytes(size_t index) const override {
    return 3 * size(index).pixels() +
           static_cast<int64_t>(sizeof(float) / size_of(latents(index).type)) * input_bytes(index);
  }

  void allocate() override {
    Call::allocate();
    images_.resize(request().inputs.size());
  }

  bool prepare_text(size_t index) override {
    const LatentInput& input = latents(index);
    std::vector<float> values(input.bytes.size() / size_of(input.type));
    std::vector<float> aligned(values.size());
    std::memcpy(aligned.data(), input.bytes.data(), input.bytes.size());
    to_floats(input.type, aligned.data(), values.data(), values.size());
    require_half_range(values, "value", index);
    const PictureSize places{static_cast<int>(input.width), static_cast<int>(input.height)};
    set_picture(
        index,
        {.picture = places, .rows = model().autoencoder.value().rows_of_latents(values, options_.scaled)},
        places.pixels(), size(index).pixels());
    return true;
  }

  void shape(size_t index) override {
    const std::vector<float> rows = std::exchange(token_rows_[index], {});
    if (!all_finite(rows)) throw Error(Code::kInternal, not_finite(index).message);
    const std::vector<uint8_t> rgb = Autoencoder::picture_of_rows(rows);
    const auto [width, height] = size(index);
    DecodedImage& image = images_[index] = {.width = width, .height = height};
    image.bytes = options_.format == ImageFormat::kPng ? encode_png(rgb, width, height)
                  : options_.format == ImageFormat::kJpeg
                      ? encode_jpeg(rgb, width, height, options_.jpeg_quality)
                      : std::string(rgb.begin(), rgb.end());
  }

  void fill(DecodeLatentsReply& reply) override { reply.images = std::move(images_); }

  std::vector<DecodedImage> images_;
};

}  // namespace

std::shared_ptr<Call> make_call(Request request, const EncodeImageOptions& options,
                                Callback<EncodeImageReply> done, CallCounter& counter) {
  return std::make_shared<EncodeImageCall>(std::move(request), options, std::move(done), counter);
}

std::shared_ptr<Call> make_call(Request request, const DecodeLatentsOptions& options,
                                Callback<DecodeLatentsReply> done, CallCounter& counter) {
  return std::make_shared<DecodeLatentsCall>(std::move(request), options, std::move(done), counter);
}

}  // namespace fuseline
