#include "kernels/reference/host_cache.h"

#include <algorithm>
#include <limits>

#include "base/status.h"

namespace fuseline {

HostCache::HostCache(const CacheShape& shape, bool poisoned) : KvCache(shape) {
  const size_t count = shape.bytes(DType::kF32) / sizeof(float);
  floats_.reset(static_cast<float*>(std::calloc(count, sizeof(float))));
  if (!floats_) {
    fail(Code::kResourceExhausted, "cannot allocate {} MiB for a cache of {} slots",
         (shape.bytes(DType::kF32) >> 20) + 1, shape.slots);
  }
  if (poisoned) std::fill_n(floats_.get(), count, std::numeric_limits<float>::quiet_NaN());
  choices_.resize(static_cast<size_t>(shape.slots) * shape.new_tokens);
}

int32_t HostCache::input_of(const Sequence& step, int32_t start_id) {
  if (!step.ids.empty()) return step.ids.front();
  return step.place == 0 ? start_id : std::max(choice({.slot = step.slot, .place = step.place - 1}), 0);
}

HostCache::Head HostCache::at(int slot, int layer, int64_t head, bool of_source) const {
  const int64_t source = int64_t{shape().source_tokens} * shape().head_size;
  const int64_t generated = int64_t{shape().new_tokens} * shape().head_size;
  const int64_t index = (int64_t{slot} * shape().layers + layer) * shape().heads + head;
  float* keys = floats_.get() + 2 * index * (source + generated) + (of_source ? 0 : 2 * source);
  return {keys, keys + (of_source ? source : generated)};
}

}  // namespace fuseline
