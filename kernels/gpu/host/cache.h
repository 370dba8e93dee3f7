// A cache for generation, on the device.
#pragma once

#include <atomic>

#include "kernels/gpu/generation.h"
#include "kernels/gpu/host/runtime.h"
#include "kernels/include/generation.h"

namespace fuseline::gpu {

class DeviceCache final : public KvCache {
 public:
  // It counts in `memory_bytes` while it lives. Throws kUnsupported and kResourceExhausted.
  DeviceCache(const CacheShape& shape, const Launch& launch, bool guarded,
              std::atomic<int64_t>& memory_bytes);
  ~DeviceCache() override { memory_bytes_ -= bytes(); }

  // Throws kInvalidArgument unless it is a GPU's, and in that type.
  static const DeviceCache& from(const KvCache* cache, DType type);

  CacheLayer layer(int index) const;
  Choices choices() const;

 private:
  int64_t key_bytes() const { return shape().bytes(type_); }
  int64_t bytes() const {
    return key_bytes() + int64_t{sizeof(int32_t)} * shape().slots * shape().new_tokens;
  }

  DType type_;
  DeviceMemory memory_;  // The layers, then the choices.
  std::atomic<int64_t>& memory_bytes_;
};

}  // namespace fuseline::gpu
