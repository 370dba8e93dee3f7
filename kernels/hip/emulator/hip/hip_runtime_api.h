// The emulator's stand-in for HIP's header of this name: the part of the runtime that the back end calls.
#pragma once

#include <cstddef>

// NOLINTBEGIN(readability-identifier-naming, modernize-macro-to-enum, performance-enum-size): all is as HIP
// has it.
#define HIP_VERSION_MAJOR 0
#define HIP_VERSION_MINOR 0

enum hipError_t {
  hipSuccess,
  hipErrorOutOfMemory,
  hipErrorInvalidConfiguration,
  hipErrorInvalidDevice,
  hipErrorSharedObjectInitFailed,
  hipErrorNotReady,
  hipErrorStreamCaptureUnsupported,
};
enum hipMemcpyKind { hipMemcpyHostToDevice, hipMemcpyDeviceToHost, hipMemcpyDefault };
enum hipStreamCaptureMode { hipStreamCaptureModeThreadLocal };
enum hipDeviceAttribute_t { hipDeviceAttributeWarpSize };
constexpr unsigned hipStreamNonBlocking = 1;

using hipStream_t = struct EmulatedStream*;
using hipEvent_t = struct EmulatedEvent*;
using hipGraph_t = struct EmulatedGraph*;
using hipGraphExec_t = struct EmulatedGraph*;
using hipGraphNode_t = struct EmulatedNode*;

struct dim3 {
  unsigned x = 1, y = 1, z = 1;
};

struct hipDeviceProp_t {
  const char* name;
  char gcnArchName[256];
  int warpSize;
  int multiProcessorCount;
};

extern "C" {
const char* hipGetErrorString(hipError_t error);
hipError_t hipGetLastError();
hipError_t hipRuntimeGetVersion(int* version);
hipError_t hipGetDeviceCount(int* count);
hipError_t hipGetDevice(int* index);
hipError_t hipSetDevice(int index);
hipError_t hipGetDeviceProperties(hipDeviceProp_t* about, int index);
hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t kind, int index);

hipError_t hipMemGetInfo(size_t* free, size_t* total);
hipError_t hipMalloc(void** memory, size_t bytes);
hipError_t hipFree(void* memory);
hipError_t hipHostMalloc(void** memory, size_t bytes, unsigned flags);
hipError_t hipHostFree(void* memory);
hipError_t hipMemsetAsync(void* to, int byte, size_t bytes, hipStream_t stream);
hipError_t hipMemcpyAsync(void* to, const void* from, size_t bytes, hipMemcpyKind kind, hipStream_t stream);

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags);
hipError_t hipStreamDestroy(hipStream_t stream);
hipError_t hipStreamSynchronize(hipStream_t stream);
hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags);
hipError_t hipEventCreate(hipEvent_t* event);
hipError_t hipEventDestroy(hipEvent_t event);
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream);
hipError_t hipEventQuery(hipEvent_t event);
hipError_t hipEventSynchronize(hipEvent_t event);
hipError_t hipEventElapsedTime(float* milliseconds, hipEvent_t start, hipEvent_t end);

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode);
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t* recording);
hipError_t hipGraphDestroy(hipGraph_t recording);
hipError_t hipGraphInstantiate(hipGraphExec_t* graph, hipGraph_t recording, hipGraphNode_t* faulty, char* log,
                               size_t log_bytes);
hipError_t hipGraphExecDestroy(hipGraphExec_t graph);
hipError_t hipGraphLaunch(hipGraphExec_t graph, hipStream_t stream);
}
// NOLINTEND(readability-identifier-naming, modernize-macro-to-enum, performance-enum-size)
