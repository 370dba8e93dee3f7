// What the warps of a GEMM block share: the order of tiles, and the plan of shared memory.
#pragma once

#include "kernels/cuda/sm90/gemm_shape.cuh"

namespace fuseline::gpu::sm90 {

struct GemmSetup {
  CUtensorMap in, weights, residual;
  int stages_at;  // In shared memory.
  int stages;
  int in_bytes;  // Of a stage. With fewer rows than a tile has, the products' other rows are noise.
  int stage_bytes;
  int depth;  // Stages a tile.
  bool backwards;
};

// This block's tiles. Neighbouring blocks go along a row of tiles, so the input is read from memory once. A
// last wave that would leave half the clusters idle is cut into tiles of half the height.
template <typename Shape>
struct TileWalk {
  int live_rows, across, down, count;
  int halved = -1;  // The index of a tile of half the height.
  bool backwards;

  __device__ TileWalk(const GemmArgs& args, int rows, bool from_last_row)
      : live_rows(rows),
        across(ceil_div<unsigned>(args.products, Shape::kColumns)),
        down(ceil_div<unsigned>(rows, Shape::kRows * Shape::kCluster)),
        count(static_cast<unsigned>(across * down) / clusters()),
        backwards(from_last_row) {
    const int rest = across * down - count * clusters();
    const bool halves = Shape::kSquaresDown == 2 && 2 * rest <= clusters();
    if (cluster() >= (halves ? 2 * rest : rest)) return;
    if (halves) halved = count;
    ++count;
  }

  __device__ static int cluster() { return blockIdx.x / Shape::kCluster; }
  __device__ static int clusters() { return gridDim.x / Shape::kCluster; }
  __device__ static int rank() { return blockIdx.x % Shape::kCluster; }

  __device__ bool is_halved(int index) const { return Shape::kSquaresDown == 2 && index == halved; }
  __device__ int height(int index) const { return is_halved(index) ? kSquare : Shape::kRows; }

  __device__ TileOrigin tile(int index) const {
    const unsigned place = (is_halved(index) ? cluster() / 2 : cluster()) + index * clusters();
    const int step = place / across;
    const int row = ((backwards ? down - 1 - step : step) * Shape::kCluster + rank()) * Shape::kRows;
    return {row + (is_halved(index) ? cluster() % 2 * kSquare : 0),
            static_cast<int>(place - step * across) * Shape::kColumns};
  }
};

// The start of shared memory. The residual's slots, if there is one, and the stages follow.
template <typename Shape>
struct alignas(1024) GemmShared {
  uint64_t stage_barriers[2 * kMostStages];
  uint64_t notes_barriers[2 * Shape::kNoteSlots];
  // A consumer has "full" barriers of its own: it may come to them several phases after its last visit.
  uint64_t residual_full[Shape::kConsumers * Shape::kResidualSlots];
  uint64_t residual_empty[Shape::kResidualSlots];
  TileNotes<Shape> notes[Shape::kNoteSlots];
  alignas(16) float block_scales[Shape::kByBlock ? 2 * Shape::kStagesAtMost : 1]
                                [Shape::kByBlock ? Shape::kRows : 1];

  __device__ Ring stage_ring(const GemmSetup& setup) {
    return {shared_address(stage_barriers), setup.stages};
  }
  // Laps take turns, since a stage is released before its scales have surely been read.
  __device__ float* scales_of(const Ring& stage) { return block_scales[2 * stage.stage + stage.lap]; }
  __device__ Ring notes_ring() { return {shared_address(notes_barriers), Shape::kNoteSlots}; }
  __device__ Barrier full(int consumer, int slot) {
    return {shared_address(residual_full + consumer * Shape::kResidualSlots + slot)};
  }
  __device__ Barrier empty(int slot) { return {shared_address(residual_empty + slot)}; }
  __device__ uint8_t* residual(int slot) {
    return reinterpret_cast<uint8_t*>(this + 1) + slot * kSquareBytes;
  }
};

}  // namespace fuseline::gpu::sm90
