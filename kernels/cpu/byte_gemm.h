// Exact products of int8 matrices, a tile at a time. This header does not need oneDNN.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>

#include "kernels/cpu/byte_simd.h"
#include "kernels/cpu/gemm.h"

namespace fuseline::cpu {

// Unsigned where oneDNN has VNNI or AMX. Without them it adds pairs of products in 16 bits, which saturate,
// so a kernel of our own takes wide values.
Held held_here();

// For tests: sets that answer, or with nothing, takes the setting back.
void hold_for_test(std::optional<Held> held);

// sums[rows, columns] = in[rows, depth] * weights^T + surpluses, on the calling thread. See byte_simd.h.
// Construct and use it inside `Team::for_each`.
class ByteGemm {
 public:
  // Rows may be rounded up to a count that there is code for, so this many past the last must be readable.
  static constexpr int kSpareRows = 32;

  virtual ~ByteGemm() = default;

  // The term of one column's weights.
  virtual int32_t surplus(std::span<const int8_t> weights) const = 0;

  // A multiple of a cache line.
  virtual size_t packed_bytes() const = 0;

  // From dense weights[columns, depth].
  virtual void pack(const int8_t* weights, std::byte* packed, int thread) const = 0;

  // Of at most `Gemm::kTallest` rows. `sums` must have room for that many.
  virtual void multiply(const std::byte* in, const std::byte* packed, int32_t* sums, int rows,
                        int thread) const = 0;
};

// The shape's depth and columns are multiples of kBytePadding, its `in_stride` is in bytes, and its sums are
// dense. Each of `threads` threads may be in a call at once.
std::unique_ptr<ByteGemm> make_byte_gemm(Held held, const GemmShape& shape, int threads);

using ByteGemmCache = std::map<GemmShape, std::shared_ptr<const ByteGemm>>;

}  // namespace fuseline::cpu
