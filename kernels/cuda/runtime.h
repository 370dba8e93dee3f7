// Owners of the CUDA runtime's handles.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <type_traits>

#include "kernels/gpu/launch.h"

namespace fuseline::gpu {

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

template <typename Handle, auto kRelease>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using Stream = Owner<cudaStream_t, cudaStreamDestroy>;
using Event = Owner<cudaEvent_t, cudaEventDestroy>;
using Graph = Owner<cudaGraphExec_t, cudaGraphExecDestroy>;
using DeviceMemory = Owner<std::byte*, cudaFree>;
using PinnedMemory = Owner<std::byte*, cudaFreeHost>;

Stream make_stream();
Event make_event();
// Of the current GPU, in bytes.
struct DeviceRoom {
  size_t free = 0;
  size_t total = 0;
};
DeviceRoom device_room();
constexpr size_t mebibytes(size_t bytes) { return ceil_div(bytes, size_t{1} << 20); }

DeviceMemory allocate_on_device(size_t bytes);
PinnedMemory allocate_pinned(size_t bytes);

// Records what `enqueue` puts on the stream. Other threads may use CUDA meanwhile.
Graph capture(cudaStream_t stream, const std::function<void()>& enqueue);

double seconds_between(const Event& start, const Event& end);

}  // namespace fuseline::gpu
