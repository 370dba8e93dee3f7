#include "engine/footprint.h"

#include <algorithm>
#include <numeric>

#include "base/memory.h"
#include "kernels/include/memory_plan.h"

namespace fuseline {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

// A CPU keeps floats, whatever the checkpoint stores. Biases and gains are too small to matter.
int64_t packed_bytes(const Pass& pass) {
  int64_t bytes = 0;
  for (const Step& step : pass.steps()) {
    if (const auto* embed = std::get_if<Embed>(&step.op)) {
      bytes += kFloatBytes * (embed->words.size() + embed->positions.size());
    } else if (const auto* choice = std::get_if<EmbedChoice>(&step.op)) {
      bytes += kFloatBytes * choice->words.size();
    } else if (const auto* conv = std::get_if<Conv>(&step.op)) {
      bytes += kFloatBytes * conv->weights.matrix.size() * 16 / 9;  // At most: a 3x3 may be packed as a 4x4.
    } else if (const auto* linear = std::get_if<Linear>(&step.op)) {
      for (const LinearWeights& weights : linear->weights)
        bytes += (linear->quantization ? 1 : kFloatBytes) * weights.matrix.size();
    }
  }
  return bytes;
}

// The most that values which are alive together take.
int64_t working_bytes(const Pass& pass, const Capacity& capacity) {
  const std::vector<int> last_uses = pass.last_uses();
  std::vector<int64_t> change(last_uses.size() + 2);
  for (const Step& step : pass.steps()) {
    const int64_t bytes = kFloatBytes * step.out.columns * most_rows(pass, capacity, step.out.rows);
    change[step.out.id] += bytes;
    change[last_uses[step.out.id] + 1] -= bytes;
  }
  std::partial_sum(change.begin(), change.end(), change.begin());
  return std::ranges::max(change);
}

int64_t mebibytes(int64_t bytes) { return (bytes + (1 << 19)) >> 20; }

std::string describe_room(const MemoryRoom& room) {
  return text("only {} MiB are free of the {} MiB that {}", mebibytes(room.free_bytes),
              mebibytes(room.total_bytes), room.cgroup ? "the container's limit allows" : "the machine has");
}

}  // namespace

void require_host_memory(const CacheShape& cache, int executors) {
  const std::optional<MemoryRoom> room = memory_room();
  const int64_t bytes = cache.bytes(DType::kF32) * executors;
  if (!room || bytes <= room->free_bytes) return;
  fail(Code::kResourceExhausted, "its KV cache of {} slots needs {} MiB of memory, but {}",
       cache.slots * executors, mebibytes(bytes), describe_room(*room));
}

void require_host_memory(const Pass& pass, const LoadedPass& loaded,
                         const std::function<void(std::string_view)>& warn) {
  const std::optional<MemoryRoom> room = memory_room();
  if (!room) return;
  const int64_t weights = packed_bytes(pass);
  Capacity full = loaded.capacity;
  if (!loaded.takes_pictures()) full.tokens = static_cast<int>(loaded.budget.rows);
  const int64_t batch = working_bytes(pass, full);
  if (weights + batch > room->free_bytes) {
    fail(Code::kResourceExhausted, "it needs {} MiB of memory ({} for weights and {} for a batch), but {}",
         mebibytes(weights) + mebibytes(batch), mebibytes(weights), mebibytes(batch), describe_room(*room));
  }
  const int64_t longest = working_bytes(pass, {.tokens = loaded.capacity.tokens, .sequences = 1});
  if (weights + longest > room->free_bytes) {
    warn(
        text("an input of {} tokens would exhaust the memory: it needs {} MiB beside {} of weights, but {}; "
             "lower --max-input-tokens",
             loaded.capacity.tokens, mebibytes(longest), mebibytes(weights), describe_room(*room)));
  }
}

}  // namespace fuseline
