#include "tests/fuzz/small_jpeg.h"

#include <array>
#include <cstdint>
#include <cstdio>

// It needs <cstdio> first.
#include <jpeglib.h>

namespace fuseline::fuzz {

std::string small_jpeg(const JpegStyle& style) {
  constexpr int kWidth = 20;
  jpeg_compress_struct info{};
  jpeg_error_mgr errors{};
  info.err = jpeg_std_error(&errors);
  jpeg_create_compress(&info);
  std::string file(1 << 14, '\0');
  auto* buffer = reinterpret_cast<uint8_t*>(file.data());
  size_t size = file.size();
  jpeg_mem_dest(&info, &buffer, &size);

  info.image_width = kWidth;
  info.image_height = 18;
  info.input_components = style.grey ? 1 : 3;
  info.in_color_space = style.grey ? JCS_GRAYSCALE : JCS_RGB;
  jpeg_set_defaults(&info);
  info.comp_info[0].h_samp_factor = style.luma_width;
  info.comp_info[0].v_samp_factor = style.luma_height;
  info.restart_interval = style.restart_interval;
  info.optimize_coding = TRUE;
  jpeg_start_compress(&info, TRUE);

  if (style.orientation != 0) {
    std::string exif("Exif\0\0II*\0\10\0\0\0\1\0\x12\1\3\0\1\0\0\0?\0\0\0\0\0\0\0", 32);
    exif[exif.find('?')] = style.orientation;
    jpeg_write_marker(&info, JPEG_APP0 + 1, reinterpret_cast<const uint8_t*>(exif.data()), exif.size());
  }
  std::array<uint8_t, size_t{3} * kWidth> row{};
  for (JSAMPROW pointer = row.data(); info.next_scanline < info.image_height;) {
    for (size_t i = 0; i < row.size(); ++i) row[i] = static_cast<uint8_t>(i * (info.next_scanline + i % 3));
    jpeg_write_scanlines(&info, &pointer, 1);
  }
  jpeg_finish_compress(&info);
  jpeg_destroy_compress(&info);
  return file.substr(0, size);
}

}  // namespace fuseline::fuzz
