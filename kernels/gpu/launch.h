// What every GPU op takes. An op is a function of a `Launch` and raw device pointers; it only enqueues work.
#pragma once

#include <cstdint>
#include <numbers>
#include <span>
#include <string_view>

#include "base/dtype.h"
#include "kernels/gpu/vendor.h"
#include "kernels/include/chooser.h"

namespace fuseline::gpu {

// Kernels move 16 bytes at a time, so rows start at multiples of this many elements, and are padded to them.
constexpr int kVector = 8;
constexpr int kVectorBytes = 16;

constexpr float kLog2E = std::numbers::log2e_v<float>;

template <typename Integer>
constexpr Integer ceil_div(Integer value, Integer step) {
  return (value + step - 1) / step;
}

template <typename Integer>
constexpr Integer round_up(Integer value, Integer step) {
  return ceil_div(value, step) * step;
}

// Which kernels run the products: those for every GPU since Ampere, Hopper's own, or AMD's.
enum class Path : uint8_t { kSm80, kSm90, kAmd };

struct Launch {
  StreamHandle stream = nullptr;
  DType type = DType::kF16;
  Path path = Path::kSm80;
  int lanes = 0;  // Of a warp, which AMD calls a wave.
  int multiprocessors = 0;
  int shared_bytes = 0;  // Of a multiprocessor.
  // The kernel may start, and fetch its weights, while the one before it still runs, where a GPU can do that.
  bool chained = false;
  // Take the rows from last to first. Kernels alternate, so each starts on what is still in the L2 cache.
  bool backwards = false;

  const tuning::Chooser* chooser = nullptr;  // Null for the cost rule alone.
  std::string_view architecture;             // With a chooser: `DeviceInfo::architecture`.
  int index = 0;                             // How many of the pass's kernels come before this one.

  // Which of a family's candidates to launch.
  size_t choose(tuning::Question question, std::span<const tuning::Candidate> candidates) const {
    question.architecture = architecture;
    question.launch = index;
    return chooser != nullptr ? chooser->choose(question, candidates) : tuning::cheapest(candidates);
  }
};

// Rows on the device, of `Launch::type` elements or of bytes.
struct Matrix {
  void* data = nullptr;
  int columns = 0;
  int stride = 0;  // Elements from row to row. Only a norm takes rows that are not aligned to a vector.
  int element_bytes = 2;
};

// The same matrix, some rows on.
inline Matrix from_row(Matrix matrix, int64_t row) {
  if (matrix.data != nullptr)
    matrix.data = static_cast<std::byte*>(matrix.data) + row * matrix.stride * matrix.element_bytes;
  return matrix;
}

// A count that a graph's kernels read when they run, and its bound, which is fixed when they are launched.
struct LiveCount {
  const int32_t* live = nullptr;  // For a GEMM or a norm, null if the bound is the count.
  int most = 0;

  constexpr int count() const { return live != nullptr ? *live : most; }
};

struct Grid {
  int blocks = 1;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  int rows_of_threads = 1;
  int rows_of_blocks = 1;
};

}  // namespace fuseline::gpu
