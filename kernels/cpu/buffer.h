// Memory for weights and activations, taken from the system and given straight back to it.
#pragma once

#include <cstddef>
#include <memory>

namespace fuseline::cpu {

// Page-aligned and zeroed. A page becomes resident when it is first written.
class Buffer {
 public:
  Buffer() = default;
  // Throws kResourceExhausted.
  explicit Buffer(size_t bytes);

  size_t bytes() const { return memory_ ? memory_.get_deleter().bytes : 0; }
  float* floats() const { return static_cast<float*>(memory_.get()); }
  std::byte* data() const { return static_cast<std::byte*>(memory_.get()); }

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* memory) const;
  };

  std::unique_ptr<void, Unmap> memory_;
};

}  // namespace fuseline::cpu
