// Thin wrappers of Hopper's barriers and copy engine (TMA). Shared memory is named by its 32-bit address.
#pragma once

#include <cuda.h>

#include "kernels/cuda/common/ptx.cuh"

namespace fuseline::gpu::sm90 {

// True in one lane of the warp.
__device__ __forceinline__ bool elect() {
  uint32_t elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

struct Barrier {
  static constexpr int kBytes = 8;
  uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  // Once for the warp, after all that its lanes have done.
  __device__ void arrive_as_warp() const {
    __syncwarp();
    if (elect()) arrive();
  }
  // At the same barrier of a block of this cluster.
  __device__ void arrive_at(int block) const {
    asm volatile(
        "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address),
        "r"(block)
        : "memory");
  }
  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // Whether `wait` would return at once.
  __device__ bool test(int parity) const {
    uint32_t done;
    asm volatile(
        "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(address), "r"(parity)
        : "memory");
    return done != 0;
  }
  // Until the phase with this parity is complete. A new barrier passes parity 1.
  __device__ void wait(int parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "  @!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// A position in a ring of buffers. Each buffer has a barrier that says it is full, and one that says it is
// empty.
struct Ring {
  static constexpr int kBytesAStage = 2 * Barrier::kBytes;
  uint32_t barriers;
  int stages;
  int stage = 0;
  int lap = 0;  // Its parity.

  __device__ Barrier full() const { return {barriers + stage * kBytesAStage}; }
  __device__ Barrier empty() const { return {full().address + Barrier::kBytes}; }
  __device__ bool is_full() const { return full().test(lap); }
  __device__ void wait_until_full() const { full().wait(lap); }
  __device__ void wait_until_empty() const { empty().wait(lap ^ 1); }

  __device__ void advance() {
    if (++stage == stages) stage = 0, lap ^= 1;
  }
  __device__ Ring after(unsigned steps) const {
    return {barriers, stages, static_cast<int>(steps % stages), static_cast<int>(steps / stages % 2)};
  }

  // The block's first warp calls it, before a block or cluster barrier.
  __device__ void init(int writers, int readers) const {
    const Ring mine = {barriers, stages, static_cast<int>(threadIdx.x)};
    if (mine.stage < stages) {
      mine.full().init(writers);
      mine.empty().init(readers);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
};

// Orders no memory access but the initialisation of barriers.
__device__ __forceinline__ void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// A hand-over between two halves of kThreads, on a named barrier from 1 to 15.
template <int kThreads>
__device__ __forceinline__ void await_turn(int name) {
  asm volatile("bar.sync %0, %1;" ::"r"(name), "n"(kThreads) : "memory");
}
template <int kThreads>
__device__ __forceinline__ void give_turn(int name) {
  asm volatile("bar.arrive %0, %1;" ::"r"(name), "n"(kThreads) : "memory");
}

template <int kCount>
__device__ __forceinline__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
__device__ __forceinline__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// 16 bytes to shared memory. They have arrived once the same thread has called `wait_for_copies`.
__device__ __forceinline__ void copy_async(void* to, const void* from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
}
__device__ __forceinline__ void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ __forceinline__ void prefetch_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

__device__ __forceinline__ void load_tile(uint32_t to, const CUtensorMap& map, int column, int row,
                                          Barrier full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4}], "
      "[%2];" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(column), "r"(row)
      : "memory");
}

// A multiple of 16 bytes.
__device__ __forceinline__ void load_run(uint32_t to, const void* from, int bytes, Barrier full) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
      "l"(from), "r"(bytes), "r"(full.address)
      : "memory");
}

// To the same place, and the same barrier, in each of the cluster's kBlocks blocks.
template <int kBlocks>
__device__ __forceinline__ void multicast_tile(uint32_t to, const CUtensorMap& map, int column, int row,
                                               Barrier full) {
  if constexpr (kBlocks == 1) return load_tile(to, map, column, row, full);
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4}], [%2], %5;" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(column), "r"(row), "h"(uint16_t{(1 << kBlocks) - 1})
      : "memory");
}

// From a map of four dimensions.
__device__ __forceinline__ void load_tile(uint32_t to, const CUtensorMap& map, int4 at, Barrier full) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
      : "memory");
}

// From a `ragged_tile_map` of kRows: `count` rows from `row` on, and zeros in the rest of the tile.
template <int kRows>
__device__ __forceinline__ void load_ragged_tile(uint32_t to, const CUtensorMap& map, int group, int column,
                                                 int row, int count, Barrier full) {
  load_tile(to, map, {column, kRows - count, row + count, group}, full);
}

// From a `pixel_map`: a row for each place of its walk, from the channel, x, y and picture `at` on. Each row
// is the pixel that lies `right` and `down` of its place.
__device__ __forceinline__ void load_pixels(uint32_t to, const CUtensorMap& map, int4 at, uint16_t right,
                                            uint16_t down, Barrier full) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
      "l"(&map), "r"(full.address), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "h"(right), "h"(down)
      : "memory");
}

}  // namespace fuseline::gpu::sm90
