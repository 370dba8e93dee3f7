// `Resize` on a GPU. The host makes the filter tables, so both sides round alike.
#pragma once

#include "kernels/gpu/launch.h"

namespace fuseline::gpu {

// A `ResampleTable` as int32 records of (first, count, weights[taps]), one an output pixel.
struct AxisEntry {
  int64_t offset = 0;  // Bytes from the arguments' `data`.
  int32_t taps = 0;    // 0 on both axes if the image is its own result.
};

struct ImageEntry {
  int64_t pixels = 0;  // Bytes from `ResizeArgs::data` to the part of the image that the tables read.
  int32_t width = 0;
  int32_t plane = 0;  // Not 0 if `pixels` leads to `ImageView::values`: the floats of one channel.
  AxisEntry horizontal;
  AxisEntry vertical;
};

struct ResizeArgs {
  const ImageEntry* entries = nullptr;
  const uint8_t* data = nullptr;
  int patch = 0;
  int patches_across = 0;
  int patches_down = 0;
  int leading_rows = 0;
  float scale[3] = {};
  float shift[3] = {};
  Matrix out;
  LiveCount images;
};
void resize(const Launch& launch, const ResizeArgs& args);

// One of the two passes over a single image of 8-bit RGB. For a large image, where `resize` would redo the
// first many times over.
struct ResampleArgs {
  const uint8_t* in = nullptr;
  int64_t in_pitch = 0;  // Bytes from row to row.
  const uint8_t* data = nullptr;
  AxisEntry axis;
  bool vertical = false;
  uint8_t* out = nullptr;  // [height, width, 3]
  int width = 0;
  int height = 0;
};
void resample_axis(StreamHandle stream, const ResampleArgs& args);

}  // namespace fuseline::gpu
