#include "kernels/include/devices.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <filesystem>

#include "base/ascii.h"
#include "base/status.h"
#include "kernels/cpu/backend.h"
#include "kernels/gpu/backend.h"
#include "kernels/hip/families.h"
#include "kernels/reference/backend.h"

namespace fuseline {
namespace {

std::string_view prefix_of(DeviceKind gpu) { return gpu == DeviceKind::kHip ? "hip" : "cuda"; }

std::string lack_of(DeviceKind kind) {
  return text("this build has no {} back end", kind == DeviceKind::kCpu   ? "CPU"
                                               : kind == DeviceKind::kHip ? "HIP"
                                                                          : "CUDA");
}

// A build cannot ask another vendor's runtime, but it must not pass over a GPU in silence.
void refuse_foreign_gpus() {
  const auto refuse = [](DeviceKind kind, std::string_view maker, bool present) {
    if (!present || built_gpu_kind() == kind) return;
    fail(Code::kUnsupported, "this machine has an {} GPU, but {}; rebuild it, or use --device cpu", maker,
         lack_of(kind));
  };
  std::error_code ignored;
  refuse(DeviceKind::kCuda, "NVIDIA", std::filesystem::exists("/dev/nvidiactl", ignored));
  refuse(DeviceKind::kHip, "AMD", has_amd_gpu());
}

[[noreturn]] void refuse(std::string_view request) {
  fail(Code::kInvalidArgument, "--device must be auto, cpu, cuda[:N,...] or hip[:N,...], not \"{}\"",
       request);
}

// `list` is "cuda:0" or "cuda:0,1"; each number may repeat the prefix.
std::vector<Device> parse_gpus(DeviceKind kind, std::string_view list, std::string_view request) {
  const std::string prefix = text("{}:", prefix_of(kind));
  if (!list.starts_with(prefix)) refuse(request);
  std::vector<Device> devices;
  for (size_t begin = 0; begin <= list.size();) {
    const size_t end = std::min(list.find(',', begin), list.size());
    std::string_view number = list.substr(begin, end - begin);
    if (number.starts_with(prefix)) number.remove_prefix(prefix.size());
    int index = -1;
    const auto parsed =
        std::from_chars(std::to_address(number.begin()), std::to_address(number.end()), index);
    if (index < 0 || parsed.ptr != std::to_address(number.end())) refuse(request);
    devices.push_back({kind, index});
    begin = end + 1;
  }
  return devices;
}

}  // namespace

DeviceChoice choose_devices(std::string_view request) {
  std::string name = ascii_lower(request);
  std::erase_if(name, [](unsigned char c) { return std::isspace(c) != 0; });
  const DeviceKind built = built_gpu_kind().value_or(DeviceKind::kCuda);
  if (name.starts_with("gpu")) name.replace(0, 3, prefix_of(built));
  if (name.starts_with("rocm")) name.replace(0, 4, "hip");
  const std::string asked = text("--device {} asks for it", name);
  if (name == "cpu") return {{{DeviceKind::kCpu}}, asked};
  if (name == "reference") return {{{DeviceKind::kReference}}, asked};
  // As cuda:0,0, for tests of several executors.
  if (name == "reference:0,0") return {{{DeviceKind::kReference}, {DeviceKind::kReference}}, asked};

  const DeviceKind kind = name == "auto"            ? built
                          : name.starts_with("hip") ? DeviceKind::kHip
                                                    : DeviceKind::kCuda;
  const std::vector<Device> devices = name == "auto" || name == prefix_of(kind)
                                          ? std::vector<Device>{{kind}}
                                          : parse_gpus(kind, name, request);
  const GpuCount gpus = kind == built ? count_gpus() : GpuCount{.why_none = lack_of(kind)};
  if (gpus.count == 0) refuse_foreign_gpus();
  if (gpus.count == 0 && name == "auto") return {{{DeviceKind::kCpu}}, gpus.why_none};
  if (gpus.count == 0) fail(Code::kUnavailable, "cannot use {}: {}; use --device cpu", name, gpus.why_none);
  for (const Device& device : devices) {
    if (device.index >= gpus.count) {
      fail(Code::kUnavailable, "there is no {}:{}: the GPUs here are numbered 0 to {}", prefix_of(kind),
           device.index, gpus.count - 1);
    }
    require_usable_gpu(device.index);
  }
  return {devices, name == "auto" ? "it is the first GPU found" : asked};
}

std::unique_ptr<Backend> open_backend(const Device& device, const BackendOptions& options) {
  if (device.kind == DeviceKind::kReference) return open_reference_backend(options);
#ifdef FUSELINE_CPU
  if (device.kind == DeviceKind::kCpu) return open_cpu_backend(options);
#endif
  if (device.kind == built_gpu_kind()) return open_gpu_backend(device.index, options);
  fail(Code::kUnsupported, "{}", lack_of(device.kind));
}

}  // namespace fuseline
