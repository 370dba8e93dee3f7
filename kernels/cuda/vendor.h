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
// Between the kernels of a timed batch. The flag that lets the host read a graph's event is invalid
// elsewhere.
inline cudaError_t record_mark(cudaEvent_t event, cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  if (const cudaError_t error = cudaStreamIsCapturing(stream, &capture); error != cudaSuccess) return error;
  return cudaEventRecordWithFlags(
      event, stream,
      capture == cudaStreamCaptureStatusActive ? cudaEventRecordExternal : cudaEventRecordDefault);
}

}  // namespace fuseline::gpu
