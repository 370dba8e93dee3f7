// A pass as a list of kernel launches, with its values' places in the arena and its weights on the device.
#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "kernels/batch_shape.h"
#include "kernels/gpu/host/placement.h"
#include "kernels/gpu/host/staging.h"
#include "kernels/gpu/host/weights.h"

namespace fuseline::gpu {

// The addresses and bounds that one graph is captured with.
struct Frame {
  const BatchLayout& layout;
  std::byte* batch = nullptr;
  std::byte* arena = nullptr;
  float* results = nullptr;
  const BatchShape* shape = nullptr;  // Only for a plan that depends on it.

  LiveCount rows(Rows kind) const {
    const LiveCount count = layout.rows(batch, kind);
    return {count.live, shape != nullptr ? shape->rows(kind) : count.most};
  }
};

using Enqueue = std::function<void(const Launch&, const Frame&)>;

struct Kernel {
  std::string_view name;
  WorkModel work;
  Enqueue enqueue;
  bool optional = false;  // Only optional results need it.
};

// A dense fp32 matrix among the results.
struct Result {
  size_t first = 0;  // In floats.
  int columns = 0;
  Rows rows = Rows::kTokens;
  bool optional = false;
};

struct Plan {
  // Throws kUnsupported for an op that no kernel takes. Uploads the weights on the launch's stream, as far as
  // they fit.
  Plan(const Pass& pass, const Capacity& capacity, bool guarded, const Launch& launch);

  DType type;
  Path path;
  BatchRules rules;
  DeviceWeights weights;
  std::vector<Tiling> tilings;
  std::vector<Kernel> kernels;
  std::vector<Place> buffers;  // All that the arena holds.
  std::vector<Place> inputs;
  std::vector<Result> results;
  Result tokens;                  // Of int32, among the results. It has no column unless the pass chooses.
  bool depends_on_shape = false;  // Its launches do, so a graph serves only one.
  size_t arena_bytes = 0;
  size_t result_floats = 0;
};

}  // namespace fuseline::gpu
