// A stream and device memory for the tests and benchmarks of direct ops. This header needs no toolkit.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/dtype.h"

namespace fuseline {

class Workbench {
 public:
  // `type` is fp16 or bf16. Makes the GPU the thread's current one.
  Workbench(int gpu, DType type);
  ~Workbench();

  int gpu() const;
  void* stream() const;
  DType type() const;

  // The memory lasts as long as the workbench.
  uint16_t* upload(std::span<const float> values);
  void keep(std::shared_ptr<void> memory);
  // Waits for the stream.
  std::vector<float> download(const uint16_t* from, size_t count) const;

  // Makes a graph of what `enqueue` puts on the stream. `replay` runs it, and returns its seconds.
  void record(const std::function<void()>& enqueue);
  double replay();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace fuseline
