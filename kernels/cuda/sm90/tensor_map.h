// Descriptions of matrices for the copy engine. A tile is 128 bytes wide, and reads zeros outside the
// matrix.
#pragma once

#include <cuda.h>

#include "kernels/gpu/launch.h"
#include "kernels/include/fuseline_kernels.h"
#include "kernels/include/value.h"

namespace fuseline::gpu::sm90 {

constexpr int kTileColumns = 64;  // Of 16 bits.
constexpr int kTileRowBytes = 2 * kTileColumns;

CUtensorMap tile_map(const Matrix& matrix, int rows, int tile_rows);

// For `load_ragged_tile`, which ends a tile at any row, so that a sequence never sees its neighbour. A tile
// also ends with its group of columns, such as a head.
CUtensorMap ragged_tile_map(const Matrix& matrix, int rows, int tile_rows, int group_columns);

// A caller's tensor, by column, row, head and member of the batch.
struct HeadsTensor {
  FuselineHeads layout;
  int head_size, rows, heads, batch;

  // It is not empty, and goes forwards along each axis.
  bool has_map() const;
  CUtensorMap map(int tile_rows) const;
};

// The places that the copy engine visits along one axis of a picture. They may lie outside it.
struct AxisWalk {
  static constexpr int kLongestStride = 8;
  static constexpr int kFurthest = 127;  // The first and the last place, from the picture's two edges.

  int first, stride, count;
};

// For `load_pixels`. `pixels` has a column a channel.
CUtensorMap pixel_map(const Matrix& pixels, PictureSize size, int pictures, AxisWalk across, AxisWalk down,
                      int tile_rows);

}  // namespace fuseline::gpu::sm90
