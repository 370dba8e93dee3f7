// The one place where host code picks a vendor. CUDA and HIP name their runtimes alike, so `GPU_API(Malloc)`
// is either's.
#pragma once

#ifdef FUSELINE_HIP
#include "kernels/hip/vendor.h"
#else
#include "kernels/cuda/vendor.h"
#endif

namespace fuseline::gpu {

using StreamHandle = GPU_API(Stream_t);

// Throws kResourceExhausted or kUnavailable, naming `action`, unless `result` is success.
void check(GPU_API(Error_t) result, const char* action);

}  // namespace fuseline::gpu
