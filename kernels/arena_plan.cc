#include "kernels/arena_plan.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/include/memory_plan.h"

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

// A picture has at least one pixel along each side, so padding multiplies its size by no more than this.
int64_t most_rows(const Pass& pass, const Capacity& capacity, Rows kind) {
  if (kind < Rows::kFirstGrid) return kind == Rows::kTokens ? capacity.tokens : capacity.sequences;
  const PixelGrid& grid = pass.grids()[static_cast<int>(kind) - static_cast<int>(Rows::kFirstGrid)];
  const auto growth = [](const PixelGrid::Axis& axis) { return axis.factor + std::max(axis.extra, 0); };
  constexpr int64_t kTooMany = int64_t{1} << 38;  // For any memory, and too few to overflow.
  return std::min(kTooMany, most_rows(pass, capacity, grid.from) * growth(grid.across) * growth(grid.down) /
                                (int64_t{grid.across.stride} * grid.down.stride));
}

int64_t planned_bytes(const Pass& pass, const Capacity& capacity, DType precision) {
  const std::vector<int> last_uses = pass.last_uses();
  std::vector<BufferUse> uses;
  for (const Step& step : pass.steps()) {
    const Value& value = step.out;
    uses.push_back({size_of(precision) * most_rows(pass, capacity, value.rows) * value.columns, value.id,
                    last_uses[value.id]});
  }
  return static_cast<int64_t>(plan_arena(uses, /*guarded=*/false).bytes);
}

}  // namespace fuseline
