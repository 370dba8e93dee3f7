// A read-only matrix in host memory, usually a window on a mapped checkpoint.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/dtype.h"

namespace fuseline {

// Row-major and dense. A vector is one row; further dimensions are flattened into the columns.
struct Tensor {
  DType type = DType::kF32;
  int64_t rows = 0;
  int64_t columns = 0;
  const void* data = nullptr;         // May be unaligned. Null for an absent tensor.
  std::shared_ptr<const void> owner;  // Keeps `data` alive.
  bool file_backed = false;           // `data` lies in a read-only mapping of a file.

  static Tensor from(std::vector<float> values, int64_t rows, int64_t columns);

  explicit operator bool() const { return data != nullptr; }
  int64_t size() const { return rows * columns; }
  size_t bytes() const { return static_cast<size_t>(size()) * size_of(type); }

  // Writes one row's `columns` values to `out`.
  void read_row(int64_t row, float* out) const;
  std::vector<float> floats() const;

  // Takes a file-backed tensor's pages out of the process's resident set. It stays readable.
  void release_pages() const;
};

}  // namespace fuseline
