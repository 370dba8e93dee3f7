// CUDA's side of gpu/vendor.h.
#pragma once

#include <cuda_runtime_api.h>

#define GPU_API(name) cuda##name

namespace fuseline::gpu {

constexpr const char* kRuntimeName = "CUDA";
constexpr cudaError_t kOutOfMemory = cudaErrorMemoryAllocation;
constexpr bool kGraphsHoldEvents = true;

inline cudaError_t host_malloc(void** memory, size_t bytes) { return cudaMallocHost(memory, bytes); }
inline cudaError_t host_free(void* memory) { return cudaFreeHost(memory); }
inline cudaError_t instantiate(cudaGraphExec_t* graph, cudaGraph_t recording) {
  return cudaGraphInstantiate(graph, recording);
}
// Between the kernels of a timed batch.
inline cudaError_t record_mark(cudaEvent_t event, cudaStream_t stream) {
  return cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal);
}

}  // namespace fuseline::gpu
