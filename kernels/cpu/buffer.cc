#include "kernels/cpu/buffer.h"

#include <sys/mman.h>

#include "base/status.h"

namespace fuseline::cpu {

Buffer::Buffer(size_t bytes) {
  if (bytes == 0) return;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) {
    fail(Code::kResourceExhausted, "cannot allocate {} MiB", (bytes >> 20) + 1);
  }
  // Huge pages save page faults at load and TLB misses after it. Only advice.
  madvise(memory, bytes, MADV_HUGEPAGE);
  memory_ = {memory, Unmap{bytes}};
}

void Buffer::Unmap::operator()(void* memory) const { munmap(memory, bytes); }

}  // namespace fuseline::cpu
