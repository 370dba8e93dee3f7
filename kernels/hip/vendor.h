// HIP's side of gpu/vendor.h.
#pragma once

#include <hip/hip_runtime_api.h>
#include <hip/hip_vector_types.h>

#define GPU_API(name) hip##name

namespace fuseline::gpu {

constexpr const char* kRuntimeName = "HIP";
constexpr hipError_t kOutOfMemory = hipErrorOutOfMemory;
constexpr bool kGraphsHoldEvents = false;  // Early ROCm 6 cannot record one there that the host may read.

inline hipError_t host_malloc(void** memory, size_t bytes) { return hipHostMalloc(memory, bytes, 0); }
inline hipError_t host_free(void* memory) { return hipHostFree(memory); }
inline hipError_t instantiate(hipGraphExec_t* graph, hipGraph_t recording) {
  return hipGraphInstantiate(graph, recording, nullptr, nullptr, 0);
}
// Between the kernels of a timed batch.
inline hipError_t record_mark(hipEvent_t event, hipStream_t stream) { return hipEventRecord(event, stream); }

}  // namespace fuseline::gpu
