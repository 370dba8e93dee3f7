// Defines each function of HIP that the back end or the compiler's own stubs call, to pass the call on.
#include "kernels/hip/runtime_library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <type_traits>

#include "base/status.h"
#include "kernels/gpu/vendor.h"

#ifndef FUSELINE_ROCM_ROOT
#define FUSELINE_ROCM_ROOT "/opt/rocm"
#endif

namespace fuseline::gpu {
namespace {

struct Library {
  void* handle = nullptr;
  std::string why_missing;
};

// Only the major version of the headers has their layouts. A process that has it already, as with PyTorch,
// shares it.
Library load_library() {
  const char* variable = std::getenv("ROCM_PATH");
  Library library;
  for (const std::string& folder :
       {std::string(), text("{}/lib/", variable != nullptr && *variable != 0 ? variable : "/opt/rocm"),
        std::string(FUSELINE_ROCM_ROOT "/lib/")}) {
    library.handle = dlopen(text("{}libamdhip64.so.{}", folder, HIP_VERSION_MAJOR).c_str(), RTLD_NOW);
    if (library.handle != nullptr) return {library.handle};
    library.why_missing += text("{}{}", folder.empty() ? "" : "; ", dlerror());
  }
  return library;
}

// Kernels register before `main`, and unregister after it, so this is made at first use and never destroyed.
const Library& library() {
  static const Library& loaded = *new Library(load_library());
  return loaded;
}

template <typename Function>
Function* find(const char* name) {
  return library().handle != nullptr ? reinterpret_cast<Function*>(dlsym(library().handle, name)) : nullptr;
}

template <typename Result>
Result failure() {
  if constexpr (std::is_same_v<Result, hipError_t>) {
    return hipErrorSharedObjectInitFailed;
  } else if constexpr (std::is_same_v<Result, const char*>) {
    return "ROCm's runtime is not installed";
  } else {
    return Result();
  }
}

}  // namespace

const std::string& why_hip_is_missing() { return library().why_missing; }

}  // namespace fuseline::gpu

// __func__ is the name after the headers' macros, which rename some functions from version to version.
#define FORWARD(Result, name, parameters, ...)                                     \
  extern "C" Result name parameters {                                              \
    static auto* const real = fuseline::gpu::find<Result parameters>(__func__);    \
    return real != nullptr ? real(__VA_ARGS__) : fuseline::gpu::failure<Result>(); \
  }

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*): the names are HIP's.
// clang-format off
FORWARD(void**, __hipRegisterFatBinary, (const void* code), code)
FORWARD(void, __hipUnregisterFatBinary, (void** module), module)
FORWARD(void, __hipRegisterFunction,
        (void** module, const void* stub, char* function, const char* name, unsigned threads, void* thread,
         void* block, void* block_size, void* grid_size, int* lanes),
        module, stub, function, name, threads, thread, block, block_size, grid_size, lanes)
FORWARD(hipError_t, __hipPushCallConfiguration, (dim3 grid, dim3 block, size_t shared, hipStream_t stream),
        grid, block, shared, stream)
FORWARD(hipError_t, __hipPopCallConfiguration, (dim3* grid, dim3* block, size_t* shared, hipStream_t* stream),
        grid, block, shared, stream)
FORWARD(hipError_t, hipLaunchKernel,
        (const void* kernel, dim3 grid, dim3 block, void** args, size_t shared, hipStream_t stream),
        kernel, grid, block, args, shared, stream)

FORWARD(const char*, hipGetErrorString, (hipError_t error), error)
FORWARD(hipError_t, hipGetLastError, ())
FORWARD(hipError_t, hipRuntimeGetVersion, (int* version), version)
FORWARD(hipError_t, hipGetDeviceCount, (int* count), count)
FORWARD(hipError_t, hipGetDevice, (int* index), index)
FORWARD(hipError_t, hipSetDevice, (int index), index)
FORWARD(hipError_t, hipGetDeviceProperties, (hipDeviceProp_t* about, int index), about, index)
FORWARD(hipError_t, hipDeviceGetAttribute, (int* value, hipDeviceAttribute_t kind, int index), value, kind, index)

FORWARD(hipError_t, hipMemGetInfo, (size_t* free, size_t* total), free, total)
FORWARD(hipError_t, hipMalloc, (void** memory, size_t bytes), memory, bytes)
FORWARD(hipError_t, hipFree, (void* memory), memory)
FORWARD(hipError_t, hipHostMalloc, (void** memory, size_t bytes, unsigned flags), memory, bytes, flags)
FORWARD(hipError_t, hipHostFree, (void* memory), memory)
FORWARD(hipError_t, hipMemsetAsync, (void* to, int byte, size_t bytes, hipStream_t stream), to, byte, bytes, stream)
FORWARD(hipError_t, hipMemcpyAsync,
        (void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream),
        to, from, bytes, kind, stream)

FORWARD(hipError_t, hipStreamCreateWithFlags, (hipStream_t* stream, unsigned flags), stream, flags)
FORWARD(hipError_t, hipStreamDestroy, (hipStream_t stream), stream)
FORWARD(hipError_t, hipStreamSynchronize, (hipStream_t stream), stream)
FORWARD(hipError_t, hipStreamWaitEvent, (hipStream_t stream, hipEvent_t event, unsigned flags), stream, event, flags)
FORWARD(hipError_t, hipEventCreate, (hipEvent_t* event), event)
FORWARD(hipError_t, hipEventDestroy, (hipEvent_t event), event)
FORWARD(hipError_t, hipEventRecord, (hipEvent_t event, hipStream_t stream), event, stream)
FORWARD(hipError_t, hipEventQuery, (hipEvent_t event), event)
FORWARD(hipError_t, hipEventSynchronize, (hipEvent_t event), event)
FORWARD(hipError_t, hipEventElapsedTime, (float* milliseconds, hipEvent_t start, hipEvent_t end),
        milliseconds, start, end)

FORWARD(hipError_t, hipStreamBeginCapture, (hipStream_t stream, hipStreamCaptureMode mode), stream, mode)
FORWARD(hipError_t, hipStreamEndCapture, (hipStream_t stream, hipGraph_t* recording), stream, recording)
FORWARD(hipError_t, hipGraphDestroy, (hipGraph_t recording), recording)
FORWARD(hipError_t, hipGraphInstantiate,
        (hipGraphExec_t* graph, hipGraph_t recording, hipGraphNode_t* faulty, char* log, size_t log_bytes),
        graph, recording, faulty, log, log_bytes)
FORWARD(hipError_t, hipGraphExecDestroy, (hipGraphExec_t graph), graph)
FORWARD(hipError_t, hipGraphLaunch, (hipGraphExec_t graph, hipStream_t stream), graph, stream)
// clang-format on
// NOLINTEND(bugprone-reserved-identifier, readability-*)
