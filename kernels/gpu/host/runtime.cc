#include "kernels/gpu/host/runtime.h"

#include "base/status.h"

namespace fuseline::gpu {

void check(GPU_API(Error_t) result, const char* action) {
  if (result == GPU_API(Success)) return;
  fail(result == kOutOfMemory ? Code::kResourceExhausted : Code::kUnavailable, "{} could not {}: {}",
       kRuntimeName, action, GPU_API(GetErrorString)(result));
}

Stream make_stream() {
  StreamHandle stream = nullptr;
  check(GPU_API(StreamCreateWithFlags)(&stream, GPU_API(StreamNonBlocking)), "create a stream");
  return Stream(stream);
}

Event make_event() {
  GPU_API(Event_t) event = nullptr;
  check(GPU_API(EventCreate)(&event), "create an event");
  return Event(event);
}

DeviceRoom device_room() {
  DeviceRoom room;
  check(GPU_API(MemGetInfo)(&room.free, &room.total), "measure the GPU's memory");
  return room;
}

DeviceMemory allocate_on_device(size_t bytes) {
  void* memory = nullptr;
  const GPU_API(Error_t) result = GPU_API(Malloc)(&memory, bytes);
  if (result == kOutOfMemory) {
    const DeviceRoom room = device_room();
    fail(Code::kResourceExhausted, "the GPU has no room for {} MiB more: {} of its {} MiB are free",
         mebibytes(bytes), room.free >> 20, room.total >> 20);
  }
  check(result, "allocate device memory");
  return DeviceMemory(static_cast<std::byte*>(memory));
}

PinnedMemory allocate_pinned(size_t bytes) {
  void* memory = nullptr;
  check(host_malloc(&memory, bytes), "allocate pinned host memory");
  return PinnedMemory(static_cast<std::byte*>(memory));
}

Graph capture(StreamHandle stream, const std::function<void()>& enqueue) {
  const auto end = [stream](GPU_API(Error_t) & result) {
    GPU_API(Graph_t) graph = nullptr;
    result = GPU_API(StreamEndCapture)(stream, &graph);
    return Owner<GPU_API(Graph_t), GPU_API(GraphDestroy)>(graph);
  };
  GPU_API(Error_t) result = GPU_API(Success);
  check(GPU_API(StreamBeginCapture)(stream, GPU_API(StreamCaptureModeThreadLocal)), "begin a graph");
  try {
    enqueue();
  } catch (...) {
    end(result);
    throw;
  }
  const auto recording = end(result);
  check(result, "end a graph");
  GPU_API(GraphExec_t) graph = nullptr;
  check(instantiate(&graph, recording.get()), "instantiate a graph");
  return Graph(graph);
}

double seconds_between(const Event& start, const Event& end) {
  float milliseconds = 0;
  check(GPU_API(EventElapsedTime)(&milliseconds, start.get(), end.get()), "read a timer");
  return milliseconds * 1e-3;
}

}  // namespace fuseline::gpu
