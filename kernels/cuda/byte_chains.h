// 8-bit kernels alone, and the unfused pairs that they replace, which no pass can ask for. For benchmarks.
#pragma once

#include <span>

#include "kernels/gpu/host/workbench.h"
#include "kernels/include/backend.h"

namespace fuseline {

struct ByteChain {
  std::span<const float> in;  // [rows, columns]. Each set gets a copy of its own.
  int rows = 0;
  int sets = 0;
  bool fused = true;
  CudaKernels kernels = CudaKernels::kAuto;
};

// Each records the sets on the workbench. They share one result, as a peer's calls do under a graph.

// `op` on an input that is quantised already. Unfused, a second kernel adds its bias.
void record_byte_product(Workbench& bench, const ByteChain& chain, const Linear& op);
// A norm, and int8 with a scale a row. Unfused, the rows pass through memory between the two.
void record_norm_to_bytes(Workbench& bench, const ByteChain& chain, const NormWeights& norm);

}  // namespace fuseline
