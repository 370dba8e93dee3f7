// Places a pass's buffers in one arena, so that those which are never alive together share memory.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace fuseline {

struct BufferUse {
  size_t bytes = 0;
  int first_step = 0;  // Alive from this step to `last_step`, both included.
  int last_step = 0;
};

struct ArenaPlan {
  static constexpr size_t kAlignment = 1024;

  std::vector<size_t> offsets;  // One a buffer; multiples of kAlignment.
  size_t bytes = 0;
};

// With `guarded`, no memory is shared, and at least kAlignment unused bytes lie before and after each buffer.
ArenaPlan plan_arena(std::span<const BufferUse> buffers, bool guarded);

}  // namespace fuseline
