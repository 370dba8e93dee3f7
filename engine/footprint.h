// Whether a pass fits in host memory. Linux grants any allocation and kills the process later, so we ask
// first.
#pragma once

#include <functional>
#include <string_view>

#include "engine/loaded_model.h"

namespace fuseline {

// For a pass that a CPU is about to prepare. Throws kResourceExhausted, with the sizes, unless its weights
// and a full batch fit; and warns if its longest input would not.
void require_host_memory(const Pass& pass, const LoadedPass& loaded,
                         const std::function<void(std::string_view)>& warn);
// The same for a cache that each of so many CPU executors is about to reserve.
void require_host_memory(const CacheShape& cache, int executors);

}  // namespace fuseline
