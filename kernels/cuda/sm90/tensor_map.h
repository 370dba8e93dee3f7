// Descriptions of matrices for the copy engine. A tile is 128 bytes wide, and reads zeros outside the
// matrix.
#pragma once

#include <cuda.h>

#include "kernels/gpu/launch.h"

namespace fuseline::gpu::sm90 {

constexpr int kTileColumns = 64;  // Of 16 bits.
constexpr int kTileRowBytes = 2 * kTileColumns;

CUtensorMap tile_map(const Matrix& matrix, int rows, int tile_rows);

// For `load_ragged_tile`, which ends a tile at any row, so that a sequence never sees its neighbour. A tile
// also ends with its group of columns, such as a head.
CUtensorMap ragged_tile_map(const Matrix& matrix, int rows, int tile_rows, int group_columns);

}  // namespace fuseline::gpu::sm90
