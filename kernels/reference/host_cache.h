// A `KvCache` of floats in the host's memory.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <vector>

#include "kernels/include/batch.h"

namespace fuseline {

class HostCache : public KvCache {
 public:
  // Of one head: each is [places, head size].
  struct Head {
    float* keys = nullptr;
    float* values = nullptr;
  };

  // A page becomes resident when it is first written, unless `poisoned` fills all with NaN.
  HostCache(const CacheShape& shape, bool poisoned);

  Head source(int slot, int layer, int64_t head) const { return at(slot, layer, head, true); }
  Head generated(int slot, int layer, int64_t head) const { return at(slot, layer, head, false); }

  int32_t& choice(const Sequence& step) {
    return choices_[int64_t{step.slot} * shape().new_tokens + step.place];
  }
  // The token that `EmbedChoice` takes.
  int32_t input_of(const Sequence& step, int32_t start_id);

 private:
  struct Free {
    void operator()(float* memory) const { std::free(memory); }
  };

  Head at(int slot, int layer, int64_t head, bool of_source) const;

  std::unique_ptr<float, Free> floats_;
  std::vector<int32_t> choices_;
};

}  // namespace fuseline
