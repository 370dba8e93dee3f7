#include "kernels/arena_plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace fuseline {

ArenaPlan plan_arena(std::span<const BufferUse> buffers, bool guarded) {
  constexpr size_t kAlignment = ArenaPlan::kAlignment;
  const size_t guard = guarded ? kAlignment : 0;
  const auto extent = [&](size_t i) {
    return (buffers[i].bytes + kAlignment - 1) / kAlignment * kAlignment + guard;
  };

  // Largest first, each into the lowest gap that it fits.
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](size_t i) { return buffers[i].bytes; });

  ArenaPlan plan{.offsets = std::vector<size_t>(buffers.size()), .bytes = guard};
  std::vector<std::pair<size_t, size_t>> taken;
  for (size_t placed = 0; placed < order.size(); ++placed) {
    const size_t i = order[placed];
    taken.clear();
    for (const size_t other : std::span(order).first(placed)) {
      const bool together = buffers[other].first_step <= buffers[i].last_step &&
                            buffers[i].first_step <= buffers[other].last_step;
      if (together || guarded) taken.emplace_back(plan.offsets[other], plan.offsets[other] + extent(other));
    }
    std::ranges::sort(taken);
    size_t offset = guard;
    for (const auto& [begin, end] : taken) {
      if (offset + extent(i) <= begin) break;
      offset = std::max(offset, end);
    }
    plan.offsets[i] = offset;
    plan.bytes = std::max(plan.bytes, offset + extent(i));
  }
  return plan;
}

}  // namespace fuseline
