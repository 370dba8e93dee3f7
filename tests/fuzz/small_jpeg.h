#pragma once

#include <string>

namespace fuseline::fuzz {

struct JpegStyle {
  bool grey = false;
  int luma_width = 1;  // In blocks, for each block of colour.
  int luma_height = 1;
  int restart_interval = 0;
  char orientation = 0;  // EXIF's, or 0 for no metadata.
};

// 20 x 18 pixels in a baseline file of under a kilobyte.
std::string small_jpeg(const JpegStyle& style);

}  // namespace fuseline::fuzz
