// HIP's runtime for one emulated GPU, in place of hip/runtime_library.cc. A stream does its work at once,
// unless it records a graph. Device memory is the host's, and begins as NaN.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <memory>
#include <sstream>
#include <utility>
#include <vector>

#include "kernels/hip/emulator/waves.h"
#include "kernels/hip/runtime_library.h"

struct EmulatedGraph {
  std::vector<std::function<void()>> kernels;
};
struct EmulatedStream {
  std::unique_ptr<EmulatedGraph> recording;
};
struct EmulatedEvent {
  std::chrono::steady_clock::time_point time;
};

namespace {

using fuseline::emulator::kWaveSize;

constexpr size_t kMemoryBytes = size_t{4} << 30;
constexpr size_t kAlignment = 256;

thread_local hipError_t last_error = hipSuccess;

// FUSELINE_EMULATED_TARGET may name several GPUs, with spaces between them. They are all the same one.
std::vector<std::string> targets() {
  const char* names = std::getenv("FUSELINE_EMULATED_TARGET");
  if (names == nullptr) return {kWaveSize == 32 ? "gfx1100" : "gfx90a:sramecc+:xnack-"};
  std::istringstream words(names);
  return {std::istream_iterator<std::string>(words), {}};
}

bool records(hipStream_t stream) { return stream != nullptr && stream->recording != nullptr; }

// The back end's graphs hold nothing but kernels.
template <typename Work>
hipError_t at_once(hipStream_t stream, const Work& work) {
  if (records(stream)) return hipErrorStreamCaptureUnsupported;
  work();
  return hipSuccess;
}

template <typename T>
hipError_t give(T* to, T value) {
  *to = value;
  return hipSuccess;
}

template <typename T>
hipError_t destroy(T* object) {
  delete object;
  return hipSuccess;
}

}  // namespace

const std::string& fuseline::gpu::why_hip_is_missing() {
  static const std::string nothing;
  return nothing;
}

void fuseline::emulator::launch(dim3 grid, dim3 block, hipStream_t stream, std::function<void()> kernel) {
  if (grid.x * grid.y * block.x * block.y == 0 || block.x * block.y > kMostThreads) {
    last_error = hipErrorInvalidConfiguration;
  } else if (records(stream)) {
    stream->recording->kernels.emplace_back(
        [=, kernel = std::move(kernel)] { run_grid(grid, block, kernel); });
  } else {
    run_grid(grid, block, kernel);
  }
}

const char* hipGetErrorString(hipError_t error) {
  switch (error) {
    case hipErrorOutOfMemory:
      return "out of memory";
    case hipErrorInvalidConfiguration:
      return "the grid is empty, or its blocks are too large";
    case hipErrorStreamCaptureUnsupported:
      return "the stream is recording a graph";
    default:
      return "there is no such device";
  }
}
hipError_t hipGetLastError() { return std::exchange(last_error, hipSuccess); }
hipError_t hipRuntimeGetVersion(int* version) { return give(version, 0); }
hipError_t hipGetDeviceCount(int* count) { return give(count, static_cast<int>(targets().size())); }
hipError_t hipGetDevice(int* index) { return give(index, 0); }
hipError_t hipSetDevice(int index) {
  return index >= 0 && index < std::ssize(targets()) ? hipSuccess : hipErrorInvalidDevice;
}
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t /*kind*/, int /*index*/) {
  return give(value, kWaveSize);
}
hipError_t hipGetDeviceProperties(hipDeviceProp_t* about, int index) {
  const std::vector<std::string> all = targets();
  if (index < 0 || index >= std::ssize(all)) return hipErrorInvalidDevice;
  *about = {.name = "Emulated AMD GPU", .warpSize = kWaveSize, .multiProcessorCount = 2};
  all[index].copy(about->gcnArchName, sizeof about->gcnArchName - 1);
  return hipSuccess;
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) { return give(free, *total = kMemoryBytes); }
hipError_t hipMalloc(void** memory, size_t bytes) {
  if (bytes > kMemoryBytes || posix_memalign(memory, kAlignment, bytes) != 0) return hipErrorOutOfMemory;
  return hipMemsetAsync(*memory, 0xff, bytes, nullptr);
}
hipError_t hipFree(void* memory) {
  std::free(memory);
  return hipSuccess;
}
hipError_t hipHostMalloc(void** memory, size_t bytes, unsigned /*flags*/) { return hipMalloc(memory, bytes); }
hipError_t hipHostFree(void* memory) { return hipFree(memory); }
hipError_t hipMemsetAsync(void* to, int byte, size_t bytes, hipStream_t stream) {
  return at_once(stream, [=] { std::memset(to, byte, bytes); });
}
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind /*kind*/,
                          hipStream_t stream) {
  return at_once(stream, [=] { std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to)); });
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned /*flags*/) {
  return give(stream, new EmulatedStream);
}
hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(stream); }
hipError_t hipStreamSynchronize(hipStream_t stream) {
  return at_once(stream, [] {});
}
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t /*event*/, unsigned /*flags*/) {
  return hipStreamSynchronize(stream);
}
hipError_t hipEventCreate(hipEvent_t* event) { return give(event, new EmulatedEvent); }
hipError_t hipEventDestroy(hipEvent_t event) { return destroy(event); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
  return at_once(stream, [=] { event->time = std::chrono::steady_clock::now(); });
}
hipError_t hipEventQuery(hipEvent_t /*event*/) { return hipSuccess; }
hipError_t hipEventSynchronize(hipEvent_t /*event*/) { return hipSuccess; }
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end) {
  return give(milliseconds, std::chrono::duration<float, std::milli>(end->time - start->time).count());
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode /*mode*/) {
  return at_once(stream, [=] { stream->recording = std::make_unique<EmulatedGraph>(); });
}
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* recording) {
  return give(recording, stream->recording.release());
}
hipError_t hipGraphDestroy(hipGraph_t recording) { return destroy(recording); }
hipError_t hipGraphInstantiate(hipGraphExec_t* graph, hipGraph_t recording, hipGraphNode_t* /*faulty*/,
                               char* /*log*/, size_t /*log_bytes*/) {
  return give(graph, new EmulatedGraph(*recording));
}
hipError_t hipGraphExecDestroy(hipGraphExec_t graph) { return destroy(graph); }
hipError_t hipGraphLaunch(hipGraphExec_t graph, hipStream_t stream) {
  return at_once(stream, [=] {
    for (const auto& kernel : graph->kernels) kernel();
  });
}
