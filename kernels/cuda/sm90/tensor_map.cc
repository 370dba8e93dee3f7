#include "kernels/cuda/sm90/tensor_map.h"

#include <array>

#include "base/status.h"

namespace fuseline::gpu::sm90 {
namespace {

// Asked of the runtime, since linking to the driver would keep the program from starting without one.
auto* find_encoder() {
  constexpr unsigned kCuda12 = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, kCuda12, cudaEnableDefault,
                                         nullptr),
        "find cuTensorMapEncodeTiled");
  if (function == nullptr) fail(Code::kUnavailable, "the NVIDIA driver lacks cuTensorMapEncodeTiled");
  return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
}

// The second and third dimensions step by one row, and the fourth by the length of the first.
template <size_t kRank>
CUtensorMap encode(const Matrix& matrix, const std::array<cuuint64_t, kRank>& sizes, int tile_rows) {
  static auto* const encoder = find_encoder();
  const cuuint64_t row_bytes = cuuint64_t{1} * matrix.element_bytes * matrix.stride;
  const std::array<cuuint64_t, 3> strides = {row_bytes, row_bytes,
                                             2 * round_up<cuuint64_t>(sizes[0], kVector)};
  const std::array<cuuint32_t, 4> tile = {static_cast<cuuint32_t>(kTileRowBytes / matrix.element_bytes),
                                          static_cast<cuuint32_t>(tile_rows), 1, 1};
  const std::array<cuuint32_t, 4> steps = {1, 1, 1, 1};
  // A GEMM soon wants the next tile too, but in attention they are another block's head.
  const auto fetch = kRank == 2 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  const auto type =
      matrix.element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  CUtensorMap map;
  const CUresult result = encoder(&map, type, kRank, matrix.data, sizes.data(), strides.data(), tile.data(),
                                  steps.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                  fetch, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    fail(Code::kInternal, "the driver refused a tensor map of {} columns with stride {}: error {}", sizes[0],
         matrix.stride, static_cast<int>(result));
  }
  return map;
}

}  // namespace

CUtensorMap tile_map(const Matrix& matrix, int rows, int tile_rows) {
  return encode<2>(matrix, {static_cast<cuuint64_t>(matrix.columns), static_cast<cuuint64_t>(rows)},
                   tile_rows);
}

// The row is the sum of two coordinates, and the first is bounded by the tile's height: starting it at
// `tile_rows - count` puts all rows after `count` out of bounds. The origin moves back to make up for that
// start; nothing before the matrix reaches a tile, but the copy engine may touch the origin.
CUtensorMap ragged_tile_map(const Matrix& matrix, int rows, int tile_rows, int group_columns) {
  uint16_t* origin = static_cast<uint16_t*>(matrix.data) - int64_t{tile_rows} * matrix.stride;
  return encode<4>(
      {origin, matrix.columns, matrix.stride},
      {static_cast<cuuint64_t>(group_columns), static_cast<cuuint64_t>(tile_rows),
       static_cast<cuuint64_t>(rows) + 1, static_cast<cuuint64_t>(matrix.columns / group_columns)},
      tile_rows);
}

}  // namespace fuseline::gpu::sm90
