// Matrix products on oneDNN, a tile at a time. This header does not need oneDNN.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

namespace fuseline::cpu {

struct GemmShape {
  int depth = 0;    // Columns of the input.
  int columns = 0;  // Columns of the result.
  int64_t in_stride = 0;
  int64_t out_stride = 0;

  auto operator<=>(const GemmShape&) const = default;
};

// out[rows, columns] = in[rows, depth] * weights^T + bias in strict fp32, on the calling thread. oneDNN
// generates code for one row count at a time, so the constructor makes a ladder of them, from which any count
// is put together. Construct and use it inside `Team::for_each`.
class Gemm {
 public:
  static constexpr int kTallest = 192;

  // Each of `threads` threads may be in a call at once. If `deterministic`, a row's result has the same bits
  // whatever rows come with it.
  Gemm(const GemmShape& shape, int threads, bool deterministic);
  ~Gemm();

  // A multiple of a cache line.
  size_t packed_bytes() const;

  // From dense weights[columns, depth].
  void pack(const float* weights, std::byte* packed, int thread) const;

  void multiply(const float* in, const std::byte* packed, const float* bias, float* out, int rows,
                int thread) const;

 private:
  struct State;

  void keep_heights_that_agree();

  std::unique_ptr<State> state_;
};

// Layers of one shape share their code.
using GemmCache = std::map<GemmShape, std::shared_ptr<const Gemm>>;

}  // namespace fuseline::cpu
