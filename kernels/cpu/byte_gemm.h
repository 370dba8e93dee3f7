// Products of bytes on oneDNN, a tile at a time. This header does not need oneDNN.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "kernels/cpu/gemm.h"

namespace fuseline::cpu {

// Whether oneDNN uses VNNI or AMX here. Without them it adds pairs of products in 16 bits, which saturate.
bool byte_gemm_is_exact();

// For tests: sets that answer, or with nothing, takes the setting back.
void assume_byte_gemm_is_exact(std::optional<bool> exact);

// sums[rows, columns] = in[rows, depth] * weights^T on the calling thread, with unsigned bytes in and signed
// weights. Construct and use it inside `Team::for_each`.
class ByteGemm {
 public:
  // Rows are rounded up to a count that there is code for, so this many past the last must be readable.
  static constexpr int kSpareRows = 32;

  // Each of `threads` threads may be in a call at once. The shape's `out_stride` is that of the sums.
  ByteGemm(const GemmShape& shape, int threads);
  ~ByteGemm();

  // A multiple of a cache line.
  size_t packed_bytes() const;

  // From dense weights[columns, depth].
  void pack(const int8_t* weights, std::byte* packed, int thread) const;

  // Of at most `Gemm::kTallest` rows. The sums last until this thread's next call.
  const int32_t* multiply(const std::byte* in, const std::byte* packed, int rows, int thread) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

using ByteGemmCache = std::map<GemmShape, std::shared_ptr<const ByteGemm>>;

}  // namespace fuseline::cpu
