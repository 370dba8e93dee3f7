// Alone in its file, so that asking about it loads no other kernel.
#include "kernels/cuda/device.h"

namespace fuseline::gpu {
namespace {

__global__ void probe_kernel() {}

}  // namespace

int capability_of_code() {
  cudaFuncAttributes kernel{};
  const cudaError_t result = cudaFuncGetAttributes(&kernel, probe_kernel);
  if (result == cudaErrorNoKernelImageForDevice || result == cudaErrorInvalidDeviceFunction) return 0;
  check(result, "load a kernel");
  return kernel.ptxVersion;
}

}  // namespace fuseline::gpu
