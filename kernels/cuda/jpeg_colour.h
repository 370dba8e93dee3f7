// A JPEG's decoded planes to RGB, with libjpeg's interpolation and rounding, and so Pillow's bytes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace fuseline::gpu {

// The chroma planes have the luma's size, half its width, or half its width and height; halves round up.
enum class Chroma : uint8_t { kNone, k444, k422, k420 };

struct JpegPlanes {
  uint8_t* luma = nullptr;
  uint8_t* blue = nullptr;
  uint8_t* red = nullptr;
  int pitch = 0;  // Bytes from row to row, in all three.
  int width = 0;
  int height = 0;
  Chroma chroma = Chroma::kNone;
};

// Writes [height, width, 3].
void planes_to_rgb(cudaStream_t stream, const JpegPlanes& planes, uint8_t* out);

}  // namespace fuseline::gpu
