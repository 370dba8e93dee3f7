// Warpgroup matrix products: d[64, n] += a[64, 16] * b[16, n], with sums in registers. Of bytes they take 32
// at a time.
//
// Thread t of the warpgroup holds d[4j + 2h + e] = row 16 (t / 32) + (t % 32) / 4 + 8h, column 8j + 2 (t % 4)
// + e.
#pragma once

#include "kernels/gpu/shim.cuh"

namespace fuseline::gpu::sm90 {

// Describes a tile as TMA writes it: rows of 128 bytes, swizzled, in groups of 8 that lie 1,024 bytes apart.
struct Operand {
  uint32_t address_16;  // In units of 16 bytes.

  __device__ static Operand at(uint32_t address) { return {(address & 0x3ffff) >> 4}; }
  __device__ Operand plus(int bytes) const { return {address_16 + (bytes >> 4)}; }
  __device__ uint64_t descriptor() const {
    return uint64_t{1} << 62 | uint64_t{1024 >> 4} << 32 | address_16;
  }
};

// Before the first product, and after registers that a product uses were written.
__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ __forceinline__ void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until at most kPending committed groups still run.
template <int kPending>
__device__ __forceinline__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// clang-format off
#define FUSELINE_D4(c, i) c(d[i]), c(d[i + 1]), c(d[i + 2]), c(d[i + 3])
#define FUSELINE_AT16(c, i) FUSELINE_D4(c, i), FUSELINE_D4(c, i + 4), FUSELINE_D4(c, i + 8), FUSELINE_D4(c, i + 12)
#define FUSELINE_D16(c) FUSELINE_AT16(c, 0)
#define FUSELINE_D32(c) FUSELINE_D16(c), FUSELINE_AT16(c, 16)
#define FUSELINE_D48(c) FUSELINE_D32(c), FUSELINE_AT16(c, 32)
#define FUSELINE_D64(c) FUSELINE_D48(c), FUSELINE_AT16(c, 48)
#define FUSELINE_D96(c) FUSELINE_D64(c), FUSELINE_AT16(c, 64), FUSELINE_AT16(c, 80)
#define FUSELINE_D128(c) FUSELINE_D96(c), FUSELINE_AT16(c, 96), FUSELINE_AT16(c, 112)
#define FUSELINE_R16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define FUSELINE_R32 FUSELINE_R16 ", " "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define FUSELINE_R48 FUSELINE_R32 ", " "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define FUSELINE_R64 FUSELINE_R48 ", " "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define FUSELINE_R80 FUSELINE_R64 ", " "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define FUSELINE_R96 FUSELINE_R80 ", " "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define FUSELINE_R112 FUSELINE_R96 ", " "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111"
#define FUSELINE_R128 FUSELINE_R112 ", " "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"

// `keep` names the operand that says whether to add to d; `rest` is the instruction after d.
#define FUSELINE_WGMMA_OF(Type, kind, constraint, n, count, keep, rest)                                     \
  if constexpr (kCount == count && std::is_same_v<T, Type>)                                                 \
    asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " keep ", 0; wgmma.mma_async.sync.aligned.m64n" #n   \
                 kind " {" FUSELINE_R##count "}, " rest "; }" : FUSELINE_D##count(constraint) : FUSELINE_IN)
#define FUSELINE_WGMMA_HALVES(...)                                                                          \
  FUSELINE_WGMMA_OF(Half, "k16.f32.f16.f16", "+f", __VA_ARGS__);                                            \
  FUSELINE_WGMMA_OF(BFloat, "k16.f32.bf16.bf16", "+f", __VA_ARGS__)
#define FUSELINE_WGMMA(n, count, keep, operands)                                                            \
  FUSELINE_WGMMA_HALVES(n, count, keep, operands ", keep, 1, 1, 0, 0");                                     \
  FUSELINE_WGMMA_OF(Fp8, "k32.f32.e4m3.e4m3", "+f", n, count, keep, operands ", keep, 1, 1");               \
  FUSELINE_WGMMA_OF(Int8, "k32.s32.s8.s8", "+r", n, count, keep, operands ", keep")

// Both from shared memory, with the summed index along their rows: b is stored [n, 16].
template <typename T, typename Sum, int kCount>
__device__ __forceinline__ void multiply(Sum (&d)[kCount], Operand a, Operand b, bool keep = true) {
  static_assert(kCount == 16 || kCount == 32 || kCount == 48 || kCount == 64 || kCount == 96 || kCount == 128);
#define FUSELINE_IN "l"(a.descriptor()), "l"(b.descriptor()), "r"(int{keep})
  FUSELINE_WGMMA(32, 16, "%18", "%16, %17");
  FUSELINE_WGMMA(64, 32, "%34", "%32, %33");
  FUSELINE_WGMMA(96, 48, "%50", "%48, %49");
  FUSELINE_WGMMA(128, 64, "%66", "%64, %65");
  FUSELINE_WGMMA(192, 96, "%98", "%96, %97");
  FUSELINE_WGMMA(256, 128, "%130", "%128, %129");
#undef FUSELINE_IN
}

// a from registers, as pairs in the layout of d; b is stored [16, n].
template <typename T, int kCount>
__device__ __forceinline__ void multiply(float (&d)[kCount], const uint32_t (&a)[4], Operand b) {
  static_assert(kCount == 16 || kCount == 32);
#define FUSELINE_IN "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.descriptor())
  FUSELINE_WGMMA_HALVES(32, 16, "1", "{%16, %17, %18, %19}, %20, keep, 1, 1, 1");
  FUSELINE_WGMMA_HALVES(64, 32, "1", "{%32, %33, %34, %35}, %36, keep, 1, 1, 1");
#undef FUSELINE_IN
}
// clang-format on

}  // namespace fuseline::gpu::sm90
