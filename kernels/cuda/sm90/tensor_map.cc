#include "kernels/cuda/sm90/tensor_map.h"

#include <algorithm>
#include <array>

#include "base/status.h"

namespace fuseline::gpu::sm90 {
namespace {

using Sizes = std::array<cuuint64_t, 4>;
using Strides = std::array<cuuint64_t, 3>;  // In bytes, from the second dimension on.

// Asked of the runtime, since linking to the driver would keep the program from starting without one.
template <typename Function>
Function* find_in_driver(const char* name) {
  constexpr unsigned kCuda12 = 12000;
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, kCuda12, cudaEnableDefault, nullptr),
        "find a function of the driver");
  if (function == nullptr) fail(Code::kUnavailable, "the NVIDIA driver lacks {}", name);
  return reinterpret_cast<Function*>(function);
}

template <typename... Integers>
Sizes sizes_of(Integers... sizes) {
  return {static_cast<cuuint64_t>(sizes)...};
}

void require_map(CUresult result, const Sizes& sizes, const Strides& strides) {
  if (result == CUDA_SUCCESS) return;
  fail(Code::kInternal, "the driver refused a tensor map of {} columns in rows {} bytes apart: error {}",
       sizes[0], strides[0], static_cast<int>(result));
}

CUtensorMap encode(void* data, int element_bytes, int rank, const Sizes& sizes, const Strides& strides,
                   int tile_rows) {
  static auto* const encoder = find_in_driver<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled");
  const std::array<cuuint32_t, 4> tile = {static_cast<cuuint32_t>(kTileRowBytes / element_bytes),
                                          static_cast<cuuint32_t>(tile_rows), 1, 1};
  const std::array<cuuint32_t, 4> steps = {1, 1, 1, 1};
  // A GEMM soon wants the next tile too, but in attention they are another block's head.
  const auto fetch = rank == 2 ? CU_TENSOR_MAP_L2_PROMOTION_L2_256B : CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  const auto type = element_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16;
  CUtensorMap map;
  require_map(encoder(&map, type, rank, data, sizes.data(), strides.data(), tile.data(), steps.data(),
                      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, fetch,
                      CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
              sizes, strides);
  return map;
}

cuuint64_t row_bytes(const Matrix& matrix) { return cuuint64_t{1} * matrix.element_bytes * matrix.stride; }

// An axis of one place may have any stride.
Strides strides_of(const HeadsTensor& tensor) {
  const auto bytes = [](int count, int64_t stride) -> cuuint64_t {
    return count > 1 ? sizeof(uint16_t) * stride : kVectorBytes;
  };
  return {bytes(tensor.rows, tensor.layout.row_stride), bytes(tensor.heads, tensor.layout.head_stride),
          bytes(tensor.batch, tensor.layout.batch_stride)};
}

}  // namespace

CUtensorMap tile_map(const Matrix& matrix, int rows, int tile_rows) {
  return encode(matrix.data, matrix.element_bytes, 2, sizes_of(matrix.columns, rows), {row_bytes(matrix)},
                tile_rows);
}

// The row is the sum of two coordinates, and the first is bounded by the tile's height: starting it at
// `tile_rows - count` puts all rows after `count` out of bounds. The origin moves back to make up for that
// start; nothing before the matrix reaches a tile, but the copy engine may touch the origin.
CUtensorMap ragged_tile_map(const Matrix& matrix, int rows, int tile_rows, int group_columns) {
  uint16_t* origin = static_cast<uint16_t*>(matrix.data) - int64_t{tile_rows} * matrix.stride;
  return encode(origin, 2, 4, sizes_of(group_columns, tile_rows, rows + 1, matrix.columns / group_columns),
                {row_bytes(matrix), row_bytes(matrix), 2 * round_up<cuuint64_t>(group_columns, kVector)},
                tile_rows);
}

bool HeadsTensor::has_map() const {
  return rows > 0 && std::ranges::all_of(strides_of(*this), [](cuuint64_t bytes) {
           return bytes > 0 && bytes < cuuint64_t{1} << 40;
         });
}

CUtensorMap HeadsTensor::map(int tile_rows) const {
  return encode(layout.data, 2, 4, sizes_of(head_size, rows, heads, batch), strides_of(*this), tile_rows);
}

CUtensorMap pixel_map(const Matrix& pixels, PictureSize size, int pictures, AxisWalk across, AxisWalk down,
                      int tile_rows) {
  static auto* const encoder = find_in_driver<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col");
  const Sizes sizes = sizes_of(pixels.columns, size.width, size.height, pictures);
  const Strides strides = {row_bytes(pixels), row_bytes(pixels) * size.width,
                           row_bytes(pixels) * size.pixels()};
  const auto last = [](AxisWalk walk) { return walk.first + (walk.count - 1) * walk.stride; };
  // The width comes first, as in the coordinates. The far corner counts from the picture's own.
  const std::array near = {across.first, down.first};
  const std::array far = {last(across) - (size.width - 1), last(down) - (size.height - 1)};
  const std::array<cuuint32_t, 4> steps = {1, static_cast<cuuint32_t>(across.stride),
                                           static_cast<cuuint32_t>(down.stride), 1};
  CUtensorMap map;
  require_map(encoder(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 4, pixels.data, sizes.data(), strides.data(),
                      near.data(), far.data(), kTileColumns, tile_rows, steps.data(),
                      CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
              sizes, strides);
  return map;
}

}  // namespace fuseline::gpu::sm90
