#include "kernels/cuda/device.h"

#include <fstream>

#include "base/status.h"
#include "kernels/cuda/paths.h"

namespace fuseline::gpu {
namespace {

std::string version_text(int version) { return text("{}.{}", version / 1000, version % 1000 / 10); }

std::string software_versions() {
  int driver = 0;
  check(cudaDriverGetVersion(&driver), "ask for the driver's version");
  std::string release;
  std::ifstream("/sys/module/nvidia/version") >> release;
  return text("NVIDIA driver {}for CUDA {}, built with CUDA {}", release.empty() ? "" : release + ' ',
              version_text(driver), version_text(CUDART_VERSION));
}

}  // namespace

Gpu describe_gpu(int index, const Hardware& hardware, CudaKernels kernels) {
  const auto& [name, capability, code, multiprocessors, shared_bytes] = hardware;
  const std::string has =
      text("cuda:{} ({}) has compute capability {}.{}", index, name, capability / 10, capability % 10);
  if (capability < 80)
    fail(Code::kUnsupported, "{}, but the kernels need 8.0 (Ampere) or later; use --device cpu", has);
  if (code == 0) {
    fail(Code::kUnsupported,
         "{}, but this build has kernels only for {}; rebuild with it in FUSELINE_CUDA_ARCHITECTURES, or use "
         "--device cpu",
         has, FUSELINE_CUDA_ARCHITECTURES);
  }
  const bool hopper = built_for_hopper() && code == 90 && kernels == CudaKernels::kAuto;
  DeviceInfo info = {
      .id = text("cuda:{}", index),
      .name = name,
      .precisions = {DType::kF16, DType::kBF16},
      .byte_types = {ByteType::kInt8},
      // A row of GEMM tiles for each multiprocessor, so that every GEMM is a whole number of waves.
      .batch = {.tokens = 128 * multiprocessors, .sequences = 2048, .image_bytes = int64_t{96} << 20},
      .architecture =
          text("sm_{} kernels={} multiprocessors={}", capability, hopper ? "sm90" : "sm80", multiprocessors),
      .untried = !hopper};
  if (code >= kFirstWithFp8) info.byte_types.push_back(ByteType::kFp8);
  return {std::move(info),
          {.path = hopper ? Path::kSm90 : Path::kSm80,
           .lanes = kLanes,
           .multiprocessors = multiprocessors,
           .shared_bytes = shared_bytes}};
}

Gpu select_gpu(int index, CudaKernels kernels) {
  cudaDeviceProp about{};
  check(cudaGetDeviceProperties(&about, index), "describe the GPU");
  check(cudaSetDevice(index), "select the GPU");
  const Hardware hardware = {.name = about.name,
                             .capability = 10 * about.major + about.minor,
                             .code = about.major < 8 ? 0 : capability_of_code(),
                             .multiprocessors = about.multiProcessorCount,
                             .shared_bytes = static_cast<int>(about.sharedMemPerMultiprocessor)};
  Gpu gpu = describe_gpu(index, hardware, kernels);
  gpu.info.software = software_versions() + text(" for sm_{}", hardware.code);
  return gpu;
}

int lanes_of_current_gpu() { return kLanes; }

}  // namespace fuseline::gpu
