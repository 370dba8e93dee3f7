// Which AMD GPUs there are, and what this build can run on one.
#include "kernels/gpu/device.h"

#include "base/status.h"
#include "kernels/gpu/backend.h"
#include "kernels/gpu/conv.h"
#include "kernels/hip/families.h"
#include "kernels/hip/runtime_library.h"

namespace fuseline {
namespace gpu {
namespace {

constexpr std::string_view kBuiltTargets = FUSELINE_HIP_ARCHITECTURES;  // "gfx90a, gfx942"

std::string software_versions() {
  int runtime = 0;
  check(hipRuntimeGetVersion(&runtime), "ask for its version");
  return text("HIP {}.{}, built with HIP {}.{}", runtime / 10'000'000, runtime / 100'000 % 100,
              HIP_VERSION_MAJOR, HIP_VERSION_MINOR);
}

const AmdTarget& built_target(int index, const hipDeviceProp_t& about) {
  std::string_view name = about.gcnArchName;  // "gfx90a:sramecc+:xnack-"
  name = name.substr(0, name.find(':'));
  const auto* target = std::ranges::find(kAmdTargets, name, &AmdTarget::name);
  const bool known = target != kAmdTargets.end();
  if (known && kBuiltTargets.find(name) != std::string_view::npos) return *target;
  fail(Code::kUnsupported,
       "hip:{} ({}) is a {}, {} leave it out of HIP_VISIBLE_DEVICES to use another GPU, or use --device cpu",
       index, about.name, name,
       known ? text("but this build has kernels only for {}; rebuild with it in FUSELINE_HIP_ARCHITECTURES,",
                    kBuiltTargets)
             : "for which there are no kernels;");
}

}  // namespace

Gpu select_gpu(int index, CudaKernels /*kernels*/) {
  hipDeviceProp_t about{};
  const AmdTarget* target = nullptr;
  // ROCm loads a program's kernels for one GPU after another, and stops at the first that it has none for.
  for (int each = 0; each <= index; ++each) {
    check(hipGetDeviceProperties(&about, each), "describe the GPU");
    target = &built_target(each, about);
  }
  check(hipSetDevice(index), "select the GPU");
  const int multiprocessors = about.multiProcessorCount;
  return {
      {.id = text("hip:{}", index),
       .name = about.name,
       .precisions = {DType::kF16, DType::kBF16},
       .batch = {.tokens = std::max(128 * multiprocessors, 4096),
                 .sequences = 2048,
                 .image_bytes = int64_t{96} << 20},
       .architecture = text("{} family={} multiprocessors={}", target->name, target->family, multiprocessors),
       .software = software_versions(),
       .untried = true},
      {.path = Path::kAmd, .lanes = about.warpSize, .multiprocessors = multiprocessors}};
}

void conv(const Launch& /*launch*/, const ConvArgs& /*args*/) {
  fail(Code::kUnsupported, "conv: there is no convolution for AMD GPUs");
}

int lanes_of_current_gpu() {
  int index = 0;
  int lanes = 0;
  check(hipGetDevice(&index), "find the current GPU");
  check(hipDeviceGetAttribute(&lanes, hipDeviceAttributeWarpSize, index), "describe the GPU");
  return lanes;
}

}  // namespace gpu

std::optional<DeviceKind> built_gpu_kind() { return DeviceKind::kHip; }

GpuCount count_gpus() {
  int count = 0;
  const hipError_t result = hipGetDeviceCount(&count);
  if (result == hipSuccess && count > 0) return {.count = count};
  const std::string& missing = gpu::why_hip_is_missing();
  if (!has_amd_gpu()) return {.why_none = missing.empty() ? "ROCm shows no GPU" : "ROCm is not installed"};
  if (!missing.empty()) {
    fail(Code::kUnavailable,
         "this machine has an AMD GPU, but ROCm's runtime does not load ({}); install ROCm {}, or use "
         "--device cpu",
         missing, HIP_VERSION_MAJOR);
  }
  fail(Code::kUnavailable,
       "this machine has an AMD GPU, but ROCm shows none ({}); check HIP_VISIBLE_DEVICES and that this user "
       "may "
       "open /dev/kfd and /dev/dri, or use --device cpu",
       hipGetErrorString(result));
}

void require_usable_gpu(int index) { gpu::select_gpu(index); }

}  // namespace fuseline
