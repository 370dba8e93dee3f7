// An autoencoder on a device that takes two batches at a time, whose results another thread shapes.
#include <gmock/gmock.h>

#include "preprocess/image_encoding.h"
#include "tests/engine/rig.h"

namespace fuseline::tiny {
namespace {

class Pictures : public testing::Test {
 protected:
  void load(const Tensors& tensors = autoencoder_tensors(),
            const ModelOptions& options = {.max_vae_pixels = 256}) {
    const Folder folder;
    write_autoencoder(folder, {}, tensors);
    rig_.load("m", folder, options);
  }

  static LatentInput view(std::span<const float> values, int height, int width) {
    return {.height = height,
            .width = width,
            .bytes = {reinterpret_cast<const char*>(values.data()), values.size_bytes()}};
  }
  Pending<DecodeLatentsReply> decode(std::vector<CallInput> inputs) {
    return rig_.begin({.inputs = std::move(inputs)}, DecodeLatentsOptions{.format = ImageFormat::kRgb});
  }

  Rig rig_;
};

TEST_F(Pictures, EachOfSeveralSizesGetsWhatItWouldAlone) {
  load();
  std::vector<std::string> files;
  for (int width = 4; width <= 16; width += 3) {
    std::vector<uint8_t> rgb(size_t{3} * width * 6);
    for (size_t i = 0; i < rgb.size(); ++i) rgb[i] = static_cast<uint8_t>(i * i % 251);
    files.push_back(encode_png(rgb, width, 6));
  }
  Request request;
  for (const std::string& file : files) request.inputs.emplace_back(ImageInput{file});
  const EncodeImageReply encoded = rig_.begin(request, EncodeImageOptions{}).reply.get();
  std::vector<CallInput> latents;
  latents.reserve(files.size());
  for (const Latents& one : encoded.latents) latents.emplace_back(view(one.means, one.height, one.width));
  const DecodeLatentsReply decoded = decode(latents).reply.get();
  ASSERT_EQ(decoded.images.size(), files.size());
  for (size_t i = 0; i < files.size(); ++i) {
    EXPECT_EQ(
        encoded.latents[i].means,
        rig_.begin({.inputs = {request.inputs[i]}}, EncodeImageOptions{}).reply.get().latents.at(0).means);
    EXPECT_EQ(decoded.images[i].bytes, decode({latents[i]}).reply.get().images.at(0).bytes);
    EXPECT_EQ(decoded.images[i].width, (4 + 3 * i) / 2 * 2);
  }
}

TEST_F(Pictures, AResultThatIsNotFiniteBecomesNoImage) {
  Tensors tensors = autoencoder_tensors();
  std::ranges::fill(tensors["post_quant_conv.weight"].values, 3e38F);
  load(tensors);
  const std::vector<float> zeros(kLatentChannels);
  const std::vector<float> ones(kLatentChannels, 1);
  EXPECT_THAT(describe(decode({view(zeros, 1, 1), view(ones, 1, 1)}).reply.get().status),
              testing::StartsWith("internal: input 1 gave a result that is not finite"));
  EXPECT_TRUE(decode({view(zeros, 1, 1)}).reply.get().status.ok());
}

TEST_F(Pictures, OptionsThatDoNotFitStopTheLoad) {
  const auto refused = [](const char* part) {
    return testing::ThrowsMessage<Error>(testing::HasSubstr(part));
  };
  EXPECT_THAT([&] { load(autoencoder_tensors(), {.max_vae_pixels = 3}); },
              refused("give width times height"));
  EXPECT_THAT([&] { load(autoencoder_tensors(), {.precision = "int8"}); }, refused("does not run in int8"));
}

}  // namespace
}  // namespace fuseline::tiny
