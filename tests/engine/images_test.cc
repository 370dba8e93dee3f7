// Image calls: resizing on the host, broken files, and the bound on decoded pixels.
#include <gmock/gmock.h>
#include <png.h>

#include <cstdio>
#include <cstring>
#include <random>
#include <thread>

#include "engine/image_decoder.h"
#include "kernels/include/resize_rows.h"
#include "preprocess/image_reader.h"
#include "tests/engine/rig.h"

// It needs <cstdio> first.
#include <jpeglib.h>

namespace fuseline::tiny {
namespace {

using testing::StartsWith;

std::vector<uint8_t> pattern(int width, int height) {
  std::vector<uint8_t> pixels(size_t{3} * width * height);
  for (size_t i = 0; i < pixels.size(); ++i)
    pixels[i] = static_cast<uint8_t>(i % 3 * 80 + i * 251 / pixels.size());
  return pixels;
}

std::string png(const std::vector<uint8_t>& pixels, int width, int height) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<uint32_t>(width),
                  .height = static_cast<uint32_t>(height),
                  .format = PNG_FORMAT_RGB,
                  .flags = PNG_IMAGE_FLAG_FAST};
  std::string bytes(2 * pixels.size() + 1024, 0);
  size_t size = bytes.size();
  EXPECT_TRUE(png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels.data(), 0, nullptr));
  return bytes.substr(0, size);
}

std::string jpeg(int width, int height, bool progressive = false) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  unsigned char* bytes = nullptr;
  size_t size = 0;
  jpeg_mem_dest(&info, &bytes, &size);
  info.image_width = width;
  info.image_height = height;
  info.input_components = 3;
  info.in_color_space = JCS_RGB;
  jpeg_set_defaults(&info);
  if (progressive) jpeg_simple_progression(&info);
  jpeg_start_compress(&info, TRUE);
  std::vector<uint8_t> row = pattern(width, 1);
  for (JSAMPROW start = row.data(); info.next_scanline < info.image_height;)
    jpeg_write_scanlines(&info, &start, 1);
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  const std::unique_ptr<unsigned char, decltype(&std::free)> owner(bytes, std::free);
  return {bytes, bytes + size};
}

class Images : public testing::Test {
 protected:
  static constexpr int kBatchImages = 4;

  Images() {
    write_vit(folder_);
    model_ = &rig_.load("vit", folder_, {.max_batch_tokens = kBatchImages * kImageRows});
  }

  std::vector<float> logits_of(const std::string& file) {
    const ClassifyReply reply = rig_.classify({.inputs = {ImageInput{file}}}, {.raw_scores = true});
    EXPECT_EQ(describe(reply.status), "ok");
    std::vector<float> logits(kLabels);
    for (const Prediction& prediction : reply.predictions) logits[prediction.index] = prediction.score;
    return logits;
  }
  Pending<ClassifyReply> begin(size_t images, Request request = {}) {
    request.inputs.assign(images, ImageInput{small_});
    return rig_.begin(request, ClassifyOptions{});
  }
  int64_t waiting() { return rig_.engine().queued(*model_).waiting_items; }

  // Holds the device, with both of its batches taken.
  std::array<Pending<ClassifyReply>, 2> occupy_device() {
    rig_.device.held = true;
    std::array<Pending<ClassifyReply>, 2> calls;
    for (int i = 0; i < 2; ++i) {
      calls[i] = begin(1);
      EXPECT_TRUE(eventually([&] { return rig_.device.in_flight == i + 1; }));
    }
    return calls;
  }

  const std::string small_ = png(pattern(20, 10), 20, 10);
  Folder folder_;
  Rig rig_;
  const ModelInfo* model_ = nullptr;
};

TEST_F(Images, AnySizeGivesWhatItsResizedPixelsGive) {
  for (const auto& [width, height] : {std::pair{1, 1}, {1000, 1}, {1, 5000}, {1400, 1100}}) {
    const std::vector<uint8_t> pixels = pattern(width, height);
    std::vector<uint8_t> resized(size_t{3} * kImageSide * kImageSide);
    resize_on_host({pixels.data(), width, height}, {kImageSide, kImageSide}, resized.data());
    EXPECT_EQ(logits_of(png(pixels, width, height)), logits_of(png(resized, kImageSide, kImageSide)));
  }
  EXPECT_EQ(rig_.device.largest_image, 3000) << "the last two are resized on the host";
}

TEST(ResizeRows, TurningAfterwardsGivesTheBytesOfTurningFirst) {
  std::mt19937 random;
  const auto side = [&] { return static_cast<int>(1 + random() % (2U << random() % 9)); };
  const auto bytes_of = [](const Image& image) {
    return std::vector(image.pixels.get(), image.pixels.get() + image.bytes());
  };
  for (int i = 0; i < 1600; ++i) {
    const Turn turn{.from_right = (i & 1) != 0, .from_bottom = (i & 2) != 0, .transposed = (i & 4) != 0};
    const Filter filter = (i & 8) != 0 ? Filter::kBicubic : Filter::kBilinear;
    Image stored = Image::allocate(side(), side());
    std::generate_n(stored.pixels.get(), stored.bytes(), [&] { return static_cast<uint8_t>(random()); });
    Resize op = {side(), side(), filter};
    if (i % 3 == 1) op.short_side = std::max(op.width, op.height) + i % 5;
    if (i % 3 == 2) op.uncropped_width = op.width + side(), op.uncropped_height = op.height + side();
    Image small =
        turn.transposed ? Image::allocate(op.height, op.width) : Image::allocate(op.width, op.height);
    size_t read = 0;
    const auto copy = [&](uint8_t* rows, int count) {
      const size_t bytes = size_t{3} * stored.width * count;
      ASSERT_LE(read + bytes, stored.bytes());
      std::memcpy(rows, stored.pixels.get() + read, bytes);
      read += bytes;
    };
    resize_rows({stored.width, stored.height, turn.from_right, turn.from_bottom, turn.transposed}, copy, op,
                small.pixels.get());
    ASSERT_EQ(read, stored.bytes());

    const Image ours = turn_upright(std::move(small), turn);
    const Image whole = turn_upright(std::move(stored), turn);
    std::vector<uint8_t> expected(ours.bytes());
    resize_on_host({whole.pixels.get(), whole.width, whole.height}, op, expected.data());
    ASSERT_EQ(bytes_of(ours), expected) << "case " << i;
  }
}

// Paints every picture that it takes white.
struct PaintingDecoder final : GpuJpegDecoder {
  std::string description() const override { return "paint"; }
  bool decode(std::string_view /*file*/, const StoredImage& /*image*/, const Resize& op,
              uint8_t* out) override {
    std::fill_n(out, 3 * op.width * op.height, 255);
    return takes;
  }
  bool takes = true;
};

TEST(ImageDecoder, OffersTheGpuOnlyLargeSoundBaselineJpegs) {
  auto owned = std::make_unique<PaintingDecoder>();
  PaintingDecoder& gpu = *owned;
  const ImageDecoder decoder(std::move(owned), {});
  const auto painted = [&](const std::string& file) {
    const Image image = decoder.decode(file, {.width = 8, .height = 8, .short_side = 9}, 1 << 20);
    EXPECT_TRUE(image.resized);
    return image.pixels[0] == 255;
  };
  const std::string large = jpeg(2000, 1000);
  EXPECT_TRUE(painted(large));
  EXPECT_FALSE(painted(jpeg(2000, 999)));
  EXPECT_FALSE(painted(jpeg(2000, 1000, true)));
  EXPECT_THAT([&] { painted(large.substr(0, large.size() - 50)); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("cut short")));
  gpu.takes = false;
  EXPECT_FALSE(painted(large));
}

TEST(ImageDecoder, SaysWhyItHasNoGpu) {
  const Device cpu = {DeviceKind::kCpu};
  EXPECT_EQ(ImageDecoder(JpegDecoder::kAuto, cpu, {}).description(),
            "JPEGs are decoded by libjpeg: the device is no GPU");
  EXPECT_THAT([&] { ImageDecoder(JpegDecoder::kNvjpeg, cpu, {}); },
              testing::ThrowsMessage<Error>(StartsWith("cannot use --jpeg-decoder nvjpeg: the device")));
}

TEST_F(Images, ABrokenFileFailsOnlyItsOwnCall) {
  const std::string half = small_.substr(0, small_.size() / 2);
  auto before = begin(20);
  const ClassifyReply broken = rig_.classify({.inputs = {ImageInput{small_}, ImageInput{half}}});
  EXPECT_THAT(describe(broken.status), StartsWith("invalid_argument: input 1: "));
  EXPECT_EQ(before.reply.get().predictions.size(), 20 * kLabels);
  EXPECT_THAT(rig_.classify({.inputs = {TextInput{"cat"}}}).status.message,
              StartsWith("input 0 is not an image"));
}

TEST_F(Images, DecodingWaitsForTheDeviceAndTakesCallersInTurn) {
  auto running = occupy_device();
  auto bulk = begin(300, {.caller = 1});
  ASSERT_TRUE(eventually([&] { return waiting() >= int64_t{2} * kBatchImages; }));
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_LE(waiting(), 2 * kBatchImages + 2) << "two batches, and one image for each thread";

  std::atomic<int> run_before_query = 0;
  rig_.engine().classify({.inputs = {ImageInput{small_}}, .caller = 2}, {},
                         [&](const ClassifyReply&) { run_before_query = rig_.device.sequences.load(); });
  rig_.device.held = false;
  EXPECT_EQ(bulk.reply.get().predictions.size(), 300 * kLabels);
  rig_.engine().drain();
  EXPECT_LT(run_before_query, 150);
}

TEST_F(Images, AnAbandonedCallGivesBackItsPixelsWhileTheDeviceIsBusy) {
  auto running = occupy_device();
  auto cancelled = begin(300);
  ASSERT_TRUE(eventually([&] { return waiting() >= int64_t{2} * kBatchImages; }));
  cancelled.handle.cancel();
  EXPECT_EQ(cancelled.reply.get().status.code, Code::kCancelled);

  auto expired = begin(300, {.deadline = Clock::real().now() + std::chrono::milliseconds(50)});
  EXPECT_EQ(expired.reply.get().status.code, Code::kDeadlineExceeded);

  auto next = begin(3);
  EXPECT_TRUE(eventually([&] { return waiting() == 3; }));
  rig_.device.held = false;
  EXPECT_EQ(describe(next.reply.get().status), "ok");
  EXPECT_EQ(rig_.device.sequences, 5);
}

}  // namespace
}  // namespace fuseline::tiny
