// Rows of a matrix in shared memory: how a block's threads copy them there, and where a lane finds them.
#pragma once

#include "kernels/cuda/sm80/ptx.cuh"

namespace fuseline::gpu::sm80 {

// A row's vectors are shuffled, so that the same vector of 8 neighbouring rows lies in 8 different banks.
template <int kRowBytes>
struct Panel {
  static_assert(kRowBytes == 64 || kRowBytes == 128);
  static constexpr int kVectors = kRowBytes / kVectorBytes;
  static constexpr int kSteps = kRowBytes / kProductBytes;

  __device__ static uint32_t offset(unsigned row, unsigned vector) {
    return row * kRowBytes + (vector ^ row / (128 / kRowBytes) % kVectors) * kVectorBytes;
  }

  // The lane's address for a fragment of the first 16 rows, whose matrices go down and then across. That is a
  // left operand, or a transposed right one.
  __device__ static uint32_t down_first() { return offset(threadIdx.x % 16, threadIdx.x / 16 % 2); }
  // The same for a right operand, whose matrices go across and then down.
  __device__ static uint32_t across_first() {
    return offset(threadIdx.x % 8 + threadIdx.x / 16 % 2 * 8, threadIdx.x / 8 % 2);
  }
  // From such an address to that of another fragment. The panel must start at a multiple of 128 bytes.
  __device__ static uint32_t move(uint32_t address, int rows, int step) {
    return (address ^ step * kProductBytes) + rows * kRowBytes;
  }
};

// A thread's share in copying panels of kRows: the same vector of rows that are evenly apart.
template <int kRowBytes, int kRows, int kThreads, bool kClearsRows = true>
class PanelCopier {
  static constexpr int kVectors = Panel<kRowBytes>::kVectors;
  static constexpr int kRowsAPass = kThreads / kVectors;
  static_assert(kRows % kRowsAPass == 0);

 public:
  static constexpr int kPasses = kRows / kRowsAPass;

  // The source has `rows` rows of `row_bytes` from this origin. The vectors beyond them read as zeros, but
  // without kClearsRows the rows beyond them keep what they held.
  __device__ PanelCopier(const Matrix& matrix, int row, int column, int rows, int row_bytes)
      : stride_(matrix.stride * matrix.element_bytes),
        from_(static_cast<const uint8_t*>(matrix.data) + int64_t{row + own_row()} * stride_ +
              column * matrix.element_bytes + own_byte()),
        rows_(rows - own_row()),
        row_bytes_(row_bytes - own_byte()) {}

  // Share `part` of `parts` of the panel that starts this many rows and bytes on.
  __device__ void copy(uint32_t panel, int row, int byte, bool wanted = true, int part = 0,
                       int parts = 1) const {
    const uint8_t* from = from_ + int64_t{row} * stride_ + byte;
    const bool in_row = byte < row_bytes_;
#pragma unroll
    for (int pass = kPasses * part / parts; pass < kPasses * (part + 1) / parts; ++pass) {
      const int down = pass * kRowsAPass;
      const bool live = down < rows_ - row;
      copy_vector(own_vector(panel) + down * kRowBytes, from + int64_t{down} * stride_,
                  in_row && (live || !kClearsRows), wanted && (live || kClearsRows));
    }
  }

  // Where the rows end inside a vector, clears the rest of it. The thread's copies must have arrived.
  __device__ void clear_padding(uint32_t panel, int byte) const {
#pragma unroll 1
    for (int at = row_bytes_ - byte; at > 0 && at < kVectorBytes; ++at) {
#pragma unroll
      for (int down = 0; down < kRows; down += kRowsAPass)
        clear_byte(own_vector(panel) + down * kRowBytes + at);
    }
  }

 private:
  __device__ static uint32_t own_vector(uint32_t panel) {
    return panel + Panel<kRowBytes>::offset(own_row(), threadIdx.x % kVectors);
  }
  __device__ static int own_row() { return threadIdx.x / kVectors; }
  __device__ static int own_byte() { return threadIdx.x % kVectors * kVectorBytes; }

  int stride_;  // In bytes.
  const uint8_t* from_;
  int rows_;  // From the thread's own vector on, as are the bytes.
  int row_bytes_;
};

}  // namespace fuseline::gpu::sm80
