// Owners of the GPU runtime's handles.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <type_traits>

#include "kernels/gpu/launch.h"

namespace fuseline::gpu {

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { static_cast<void>(kRelease(handle)); }
};

template <typename Handle, auto kRelease>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, Releaser<kRelease>>;

using Stream = Owner<StreamHandle, GPU_API(StreamDestroy)>;
using Event = Owner<GPU_API(Event_t), GPU_API(EventDestroy)>;
using Graph = Owner<GPU_API(GraphExec_t), GPU_API(GraphExecDestroy)>;
using DeviceMemory = Owner<std::byte*, GPU_API(Free)>;
using PinnedMemory = Owner<std::byte*, host_free>;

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

// Records what `enqueue` puts on the stream. Other threads may use the GPU meanwhile.
Graph capture(StreamHandle stream, const std::function<void()>& enqueue);

double seconds_between(const Event& start, const Event& end);

}  // namespace fuseline::gpu
