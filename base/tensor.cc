#include "base/tensor.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

#include "base/status.h"

namespace fuseline {

Tensor Tensor::from(std::vector<float> values, int64_t rows, int64_t columns) {
  if (std::cmp_not_equal(values.size(), rows * columns)) {
    fail(Code::kInternal, "a {}x{} tensor needs {} values, but got {}", rows, columns, rows * columns,
         values.size());
  }
  auto owner = std::make_shared<std::vector<float>>(std::move(values));
  return {.rows = rows, .columns = columns, .data = owner->data(), .owner = owner};
}

void Tensor::read_row(int64_t row, float* out) const {
  to_floats(type, static_cast<const char*>(data) + row * columns * size_of(type), out, columns);
}

std::vector<float> Tensor::floats() const {
  std::vector<float> values(size());
  to_floats(type, data, values.data(), values.size());
  return values;
}

void Tensor::release_pages() const {
  if (!file_backed) return;
  const size_t into_page = reinterpret_cast<uintptr_t>(data) % sysconf(_SC_PAGESIZE);
  // Only advice: a failure leaves the pages resident, which is harmless.
  madvise(const_cast<char*>(static_cast<const char*>(data)) - into_page, bytes() + into_page, MADV_DONTNEED);
}

}  // namespace fuseline
