#include "kernels/cuda/runtime.h"

#include <array>

#include "base/status.h"

namespace fuseline::gpu {

void check(cudaError_t result, const char* action) {
  if (result == cudaSuccess) return;
  fail(result == cudaErrorMemoryAllocation ? Code::kResourceExhausted : Code::kUnavailable,
       "CUDA could not {}: {}", action, cudaGetErrorString(result));
}

void enqueue_kernel(const Launch& launch, const Grid& grid, const void* kernel, void** args) {
  cudaFuncAttributes about{};
  check(cudaFuncGetAttributes(&about, kernel), "load a kernel");
  if (grid.shared_bytes > about.maxDynamicSharedSizeBytes) {
    // The limit belongs to the kernel, which other threads launch with other sizes, so all set the same one.

    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               launch.shared_bytes - kReservedBytes),
          "reserve shared memory");
  }
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  // Code for an older GPU does not wait for the kernel before, even on a GPU that could.
  if (launch.chained && about.ptxVersion >= kFirstWithChaining) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  const cudaLaunchConfig_t config = {.gridDim = dim3(grid.blocks, grid.rows_of_blocks),
                                     .blockDim = dim3(grid.threads, grid.rows_of_threads),
                                     .dynamicSmemBytes = static_cast<size_t>(grid.shared_bytes),
                                     .stream = launch.stream,
                                     .attrs = attributes.data(),
                                     .numAttrs = count};
  check(cudaLaunchKernelExC(&config, kernel, args), "launch a kernel");
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "create an event");
  return Event(event);
}

DeviceRoom device_room() {
  DeviceRoom room;
  check(cudaMemGetInfo(&room.free, &room.total), "measure the GPU's memory");
  return room;
}

DeviceMemory allocate_on_device(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t result = cudaMalloc(&memory, bytes);
  if (result == cudaErrorMemoryAllocation) {
    const DeviceRoom room = device_room();
    fail(Code::kResourceExhausted, "the GPU has no room for {} MiB more: {} of its {} MiB are free",
         mebibytes(bytes), room.free >> 20, room.total >> 20);
  }
  check(result, "allocate device memory");
  return DeviceMemory(static_cast<std::byte*>(memory));
}

PinnedMemory allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocHost(&memory, bytes), "allocate pinned host memory");
  return PinnedMemory(static_cast<std::byte*>(memory));
}

Graph capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  const auto end = [stream](cudaError_t& result) {
    cudaGraph_t graph = nullptr;
    result = cudaStreamEndCapture(stream, &graph);
    return Owner<cudaGraph_t, cudaGraphDestroy>(graph);
  };
  cudaError_t result = cudaSuccess;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "begin a graph");
  try {
    enqueue();
  } catch (...) {
    end(result);
    throw;
  }
  const auto recording = end(result);
  check(result, "end a graph");
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, recording.get()), "instantiate a graph");
  return Graph(graph);
}

double seconds_between(const Event& start, const Event& end) {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "read a timer");
  return milliseconds * 1e-3;
}

}  // namespace fuseline::gpu
