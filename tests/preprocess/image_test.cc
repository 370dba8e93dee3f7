#include "preprocess/image.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <jpeglib.h>
#include <png.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "preprocess/codecs/orientation.h"
#include "tests/preprocess/fails.h"

namespace fuseline {
namespace {

using ::testing::ElementsAre;
using ::testing::ElementsAreArray;

// 3 x 2 grey pixels, numbered 1 to 6.
std::string numbered_png() {
  const uint8_t pixels[] = {1, 2, 3, 4, 5, 6};
  png_image image{.version = PNG_IMAGE_VERSION, .width = 3, .height = 2, .format = PNG_FORMAT_GRAY};
  std::string file(200, '\0');
  png_alloc_size_t size = file.size();
  EXPECT_NE(png_image_write_to_memory(&image, file.data(), &size, 0, pixels, 0, nullptr), 0);
  return file.substr(0, size);
}

// 32 x 32 pixels of grey 200. With no `scans` it is a baseline file.
std::string grey_jpeg(const std::vector<jpeg_scan_info>& scans = {}) {
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  std::string file(1 << 16, '\0');
  auto* buffer = reinterpret_cast<uint8_t*>(file.data());
  size_t size = file.size();
  jpeg_mem_dest(&info, &buffer, &size);
  info.image_width = info.image_height = 32;
  info.input_components = 1;
  info.in_color_space = JCS_GRAYSCALE;
  jpeg_set_defaults(&info);
  info.scan_info = scans.empty() ? nullptr : scans.data();
  info.num_scans = static_cast<int>(scans.size());
  jpeg_start_compress(&info, TRUE);
  std::vector<uint8_t> row(info.image_width, 200);
  for (JSAMPROW pointer = row.data(); info.next_scanline < info.image_height;)
    jpeg_write_scanlines(&info, &pointer, 1);
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  return file.substr(0, size);
}

std::vector<int> reds(const Image& image) {
  std::vector<int> values;
  for (size_t i = 0; i < image.bytes(); i += 3) values.push_back(image.pixels[i]);
  return values;
}

TEST(ImageTest, SpreadsGreyOverThreeChannels) {
  const Image image = decode_image(numbered_png());
  EXPECT_EQ(image.width, 3);
  EXPECT_EQ(image.height, 2);
  EXPECT_THAT(std::vector(image.pixels.get(), image.pixels.get() + 6), ElementsAre(1, 1, 1, 2, 2, 2));
  EXPECT_EQ(reds(decode_image(grey_jpeg())), std::vector(1024, 200));
}

TEST(ImageTest, TurnsEachOrientationUpright) {
  const int expected[8][6] = {{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}, {6, 5, 4, 3, 2, 1}, {4, 5, 6, 1, 2, 3},
                              {1, 4, 2, 5, 3, 6}, {4, 1, 5, 2, 6, 3}, {6, 3, 5, 2, 4, 1}, {3, 6, 2, 5, 1, 4}};
  for (int orientation = 1; orientation <= 8; ++orientation) {
    const Image image = turn_upright(decode_image(numbered_png()), codecs::turn_of(orientation));
    EXPECT_EQ(image.width, orientation <= 4 ? 3 : 2);
    EXPECT_THAT(reds(image), ElementsAreArray(expected[orientation - 1])) << orientation;
  }
}

TEST(ImageTest, SaysWhatCameInstead) {
  const std::pair<const char*, const char*> cases[] = {{"", "no bytes"},
                                                       {"GIF89a", "a GIF file"},
                                                       {"/9j/4AAQ", "base64 text"},
                                                       {"RIFF", "data that starts with 52 49 46 46;"}};
  for (const auto& [bytes, description] : cases) {
    EXPECT_THAT([&] { decode_image(bytes); }, fails(Code::kInvalidArgument, description));
  }
}

TEST(ImageTest, RefusesAHugeSizeFromTheHeaderAlone) {
  std::string file = grey_jpeg();
  file.replace(file.find("\xFF\xC0") + 5, 4, "\xEA\x60\xEA\x60");
  EXPECT_THAT([&] { decode_image(file); }, fails(Code::kInvalidArgument, "60000 x 60000"));
}

TEST(ImageTest, RefusesAJpegWhoseDataEndsEarly) {
  std::string file = grey_jpeg();
  file.erase(file.size() - 8, 6);
  EXPECT_THAT([&] { decode_image(file); }, fails(Code::kInvalidArgument, "premature end of data"));
}

TEST(ImageTest, RefusesAJpegOfEndlessScans) {
  // Each coefficient in three scans, a bit at a time.
  std::vector<jpeg_scan_info> scans;
  for (int k = 0; k < 64; ++k) {
    scans.insert(scans.end(), {{1, {0}, k, k, 0, 2}, {1, {0}, k, k, 2, 1}, {1, {0}, k, k, 1, 0}});
  }
  EXPECT_THAT([&] { decode_image(grey_jpeg(scans)); }, fails(Code::kInvalidArgument, "too many scans"));
  scans.resize(30);
  EXPECT_EQ(reds(decode_image(grey_jpeg(scans))), std::vector(1024, 200));
}

TEST(ImageTest, RefusesAPngWithAChangedBit) {
  std::string file = numbered_png();
  file[file.find("IDAT") + 8] ^= 1;
  EXPECT_THAT([&] { decode_image(file); },
              fails(Code::kInvalidArgument, "PNG image cannot be decoded: IDAT"));
}

}  // namespace
}  // namespace fuseline
