#include "kernels/gpu/host/cache.h"

#include "base/status.h"
#include "kernels/gpu/attention.h"

namespace fuseline::gpu {

DeviceCache::DeviceCache(const CacheShape& shape, const Launch& launch, bool guarded,
                         std::atomic<int64_t>& memory_bytes)
    : KvCache(shape), type_(launch.type), memory_bytes_(memory_bytes) {
  if (!takes_head_size(shape.head_size)) {
    fail(Code::kUnsupported,
         "to generate on a GPU the head size must be a multiple of 8 up to 256, not {}; use --device cpu",
         shape.head_size);
  }
  if (const DeviceRoom room = device_room(); std::cmp_greater(bytes(), room.free)) {
    fail(Code::kResourceExhausted,
         "a cache with {} slots of {} and {} tokens needs {} MiB, but only {} of the GPU's {} MiB are free",
         shape.slots, shape.source_tokens, shape.new_tokens, mebibytes(bytes()), room.free >> 20,
         room.total >> 20);
  }
  memory_ = allocate_on_device(bytes());
  check(GPU_API(MemsetAsync)(memory_.get(), 0, bytes(), launch.stream), "clear a cache");
  if (guarded) check(GPU_API(MemsetAsync)(memory_.get(), 0xff, key_bytes(), launch.stream), "fill a cache");
  check(GPU_API(StreamSynchronize)(launch.stream), "clear a cache");
  memory_bytes_ += bytes();
}

const DeviceCache& DeviceCache::from(const KvCache* cache, DType type) {
  const auto* own = dynamic_cast<const DeviceCache*>(cache);
  if (own == nullptr || own->type_ != type)
    fail(Code::kInvalidArgument, "the cache is of another back end or precision than the pass");
  return *own;
}

CacheLayer DeviceCache::layer(int index) const {
  const CacheShape& all = shape();
  return {reinterpret_cast<uint16_t*>(memory_.get() + key_bytes() / all.layers * index), all.heads,
          all.head_size, all.source_tokens, all.new_tokens};
}

Choices DeviceCache::choices() const {
  return {reinterpret_cast<int32_t*>(memory_.get() + key_bytes()), shape().new_tokens};
}

}  // namespace fuseline::gpu
