// Which NVIDIA GPUs there are, and why one cannot be used.
#include <filesystem>

#include "base/status.h"
#include "kernels/cuda/device.h"
#include "kernels/gpu/backend.h"

namespace fuseline {

std::optional<DeviceKind> built_gpu_kind() { return DeviceKind::kCuda; }

GpuCount count_gpus() {
  int count = 0;
  const cudaError_t result = cudaGetDeviceCount(&count);
  if (result == cudaSuccess && count > 0) return {.count = count};
  if (result == cudaSuccess || result == cudaErrorNoDevice)
    return {.why_none = "the NVIDIA driver shows no GPU"};

  // A driver library can be installed where there is no GPU, and a container can have a GPU without the
  // library.
  // Under WSL every GPU, whoever made it, is /dev/dxg.
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess) driver = 0;
  std::error_code ignored;
  if (!std::filesystem::exists("/dev/nvidiactl", ignored) &&
      !(driver > 0 && std::filesystem::exists("/dev/dxg", ignored))) {
    return {.why_none = "no NVIDIA driver is running"};
  }
  if (driver == 0) {
    fail(Code::kUnavailable,
         "this machine has a GPU, but NVIDIA's driver library (libcuda.so.1) does not load; install it, or "
         "use "
         "--device cpu");
  }
  if (result == cudaErrorInsufficientDriver) {
    fail(Code::kUnavailable,
         "the NVIDIA driver runs CUDA {}.{}, but this build needs CUDA {}; update the driver, rebuild with "
         "an older "
         "toolkit, or use --device cpu",
         driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
  }
  fail(Code::kUnavailable, "the NVIDIA driver failed: {}; repair it, or use --device cpu",
       cudaGetErrorString(result));
}

void require_usable_gpu(int index) { gpu::select_gpu(index); }

}  // namespace fuseline
