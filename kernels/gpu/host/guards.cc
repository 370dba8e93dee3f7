#include "kernels/gpu/host/guards.h"

#include <algorithm>

#include "kernels/arena_plan.h"

namespace fuseline::gpu {
namespace {

constexpr uint8_t kPoison = 0xff;  // NaN in every floating-point type.

}  // namespace

void poison(const Plan& plan, std::byte* arena, StreamHandle stream) {
  check(GPU_API(MemsetAsync)(arena, kPoison, plan.arena_bytes, stream), "fill the arena");
}

bool guards_hold(const Plan& plan, const BatchShape& shape, const std::byte* arena, StreamHandle stream) {
  const auto untouched = [&](size_t offset, size_t bytes) {
    std::vector<uint8_t> copy(bytes);
    check(GPU_API(MemcpyAsync)(copy.data(), arena + offset, bytes, GPU_API(MemcpyDeviceToHost), stream),
          "read a guard");
    check(GPU_API(StreamSynchronize)(stream), "run a batch");
    return std::ranges::all_of(copy, [](uint8_t byte) { return byte == kPoison; });
  };
  return std::ranges::all_of(plan.buffers, [&](const Place& buffer) {
    constexpr int kTallestTile = 256;
    const int live = shape.rows(buffer.rows);
    const int checked = std::min(plan.rules.most_rows(buffer.rows), live + kTallestTile);
    return untouched(buffer.offset - ArenaPlan::kAlignment, ArenaPlan::kAlignment) &&
           untouched(buffer.offset + buffer.bytes(live),
                     buffer.bytes(checked) - buffer.bytes(live) + ArenaPlan::kAlignment);
  });
}

}  // namespace fuseline::gpu
