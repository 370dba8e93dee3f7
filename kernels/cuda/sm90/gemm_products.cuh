// The GEMM's main loops: one tile's sums, from a ring of shared-memory stages.
#pragma once

#include "kernels/cuda/sm90/gemm_layout.cuh"
#include "kernels/cuda/sm90/wgmma.cuh"

namespace fuseline::gpu::sm90 {

template <typename Shape>
__device__ __forceinline__ void release_stage(Barrier empty) {
  if (!elect()) return;
#pragma unroll
  for (int block = 0; block < Shape::kCluster; ++block)
    Shape::kCluster == 1 ? empty.arrive() : empty.arrive_at(block);
}

// Sums kSquaresDown of a tile's rows of squares. `hand_over` is called once the last products are under way.
template <typename T, typename Shape, int kSquaresDown, typename Sums, typename HandOver>
__device__ __forceinline__ void multiply_tile(const GemmSetup& setup, Operand stages, Ring ring,
                                              int first_row, Sums& sums, HandOver hand_over) {
  Barrier previous = {};
  int k = 0;
  // If there were a way around the loop, ptxas would serialise the products.
#pragma unroll 1
  do {
    const Operand stage = stages.plus(ring.stage * setup.stage_bytes);
    const Operand in = stage.plus(first_row * kTileRowBytes), weights = stage.plus(setup.in_bytes);
    ring.wait_until_full();
    begin_products();
#pragma unroll
    for (int bytes = 0; bytes < kTileRowBytes; bytes += kProductBytes) {
#pragma unroll
      for (int b = 0; b < kSquaresDown; ++b) {
        multiply<T>(sums[b], in.plus(b * kSquareBytes + bytes), weights.plus(bytes));
      }
    }
    commit_products();
    wait_for_products<1>();
    if (k > 0) release_stage<Shape>(previous);
    previous = ring.empty();
    ring.advance();
  } while (++k < setup.depth);
  hand_over();
  wait_for_products<0>();
  pin(sums);
  release_stage<Shape>(previous);
}

// The same where each stage has scales of its own, so that its integer sums must be scaled before the next
// stage's join them. Meanwhile the rest of the team keeps the tensor cores busy.
template <typename Shape>
__device__ __forceinline__ void multiply_blocks(const GemmSetup& setup, Operand stages, Ring ring,
                                                int first_row, GemmShared<Shape>& shared,
                                                float (&sums)[Shape::kColumns / 2]) {
  int part[Shape::kColumns / 2] = {};
  bool full = false;
  int k = 0;
#pragma unroll 1
  do {
    const Operand stage = stages.plus(ring.stage * setup.stage_bytes);
    const Operand in = stage.plus(first_row * kTileRowBytes), weights = stage.plus(setup.in_bytes);
    if (!full) ring.wait_until_full();
    pin(part);
    begin_products();
#pragma unroll
    for (int bytes = 0; bytes < kTileRowBytes; bytes += kProductBytes)
      multiply<Int8>(part, in.plus(bytes), weights.plus(bytes), bytes > 0);
    commit_products();
    const float* own = shared.scales_of(ring) + first_row + own_row();
    const float scales[] = {own[0], own[8]};
    const Barrier empty = ring.empty();
    ring.advance();
    wait_for_products<0>();
    pin(part);
    release_stage<Shape>(empty);
    full = ring.is_full();  // The answer comes while the sums are scaled.
#pragma unroll
    for (int i = 0; i < Shape::kColumns / 2; ++i)
      sums[i] = fmaf(static_cast<float>(part[i]), scales[i / 2 % 2], sums[i]);
    pin(sums);
  } while (++k < setup.depth);
}

// With the loop that suits the operands, and the tile's height. It calls `take_turn` before the first
// product.
template <typename T, typename Shape, typename TakeTurn, typename HandOver>
__device__ __forceinline__ void sum_tile(const GemmArgs& args, const GemmSetup& setup,
                                         GemmShared<Shape>& shared, Ring ring, int first_row, bool halved,
                                         TileSums<Shape>& sums, TakeTurn take_turn, HandOver hand_over) {
  const Operand stages = Operand::at(shared_address(&shared) + setup.stages_at);
  const auto multiply_as = [&]<typename Element>(Element, auto& into) {
    // Sums that the first product merely ignored would count as live all through the epilogue, and spill.
    clear(into);
    take_turn();
    if (halved) return multiply_tile<Element, Shape, 1>(setup, stages, ring, first_row, into, hand_over);
    multiply_tile<Element, Shape, Shape::kSquaresDown>(setup, stages, ring, first_row, into, hand_over);
  };
  if constexpr (Shape::kOperands == Operands::kHalves) {
    multiply_as(T{}, sums);
  } else if constexpr (Shape::kOperands == Operands::kByteBlocks) {
    clear(sums);
    static_assert(Shape::kSquaresDown == 1 && Shape::kConsumers == 1);
    multiply_blocks(setup, stages, ring, first_row, shared, sums[0]);
  } else if (args.in_bytes.type == ByteType::kFp8) {
    multiply_as(Fp8{}, sums);
  } else {
    int whole[Shape::kSquaresDown][Shape::kColumns / 2];
    multiply_as(Int8{}, whole);
    convert_sums(whole, sums);
  }
}

}  // namespace fuseline::gpu::sm90
