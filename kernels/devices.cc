#include "kernels/include/devices.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <filesystem>

#include "base/ascii.h"
#include "base/status.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"
#include "kernels/reference/backend.h"

namespace fuseline {
namespace {

#ifndef FUSELINE_CUDA
// A build without CUDA cannot ask the driver, but it must not pass over a GPU in silence.
GpuCount count_gpus() {
  std::error_code ignored;
  if (std::filesystem::exists("/dev/nvidiactl", ignored)) {
    fail(Code::kUnsupported,
         "this machine has an NVIDIA GPU, but this build has no CUDA back end; rebuild it, or use --device "
         "cpu");
  }
  return {.why_none = "this build has no CUDA back end"};
}
void require_usable_gpu(int /*index*/) {}
#else
GpuCount count_gpus() { return count_cuda_gpus(); }
void require_usable_gpu(int index) { require_usable_cuda_gpu(index); }
#endif

[[noreturn]] void refuse(std::string_view request) {
  fail(Code::kInvalidArgument, "--device must be auto, cpu, cuda or cuda:N[,N...], not \"{}\"", request);
}

// `list` is "0" or "0,1"; each number may repeat the "cuda:" before it.
std::vector<Device> parse_gpus(std::string_view list, std::string_view request) {
  std::vector<Device> devices;
  for (size_t begin = 0; begin <= list.size();) {
    const size_t end = std::min(list.find(',', begin), list.size());
    std::string_view number = list.substr(begin, end - begin);
    if (number.starts_with("cuda:")) number.remove_prefix(5);
    int index = -1;
    const auto parsed =
        std::from_chars(std::to_address(number.begin()), std::to_address(number.end()), index);
    if (index < 0 || parsed.ptr != std::to_address(number.end())) refuse(request);
    devices.push_back({DeviceKind::kCuda, index});
    begin = end + 1;
  }
  return devices;
}

}  // namespace

DeviceChoice choose_devices(std::string_view request) {
  std::string name = ascii_lower(request);
  std::erase_if(name, [](unsigned char c) { return std::isspace(c) != 0; });
  if (name.starts_with("gpu")) name.replace(0, 3, "cuda");
  const std::string asked = text("--device {} asks for it", name);
  if (name == "cpu") return {{{DeviceKind::kCpu}}, asked};
  if (name == "reference") return {{{DeviceKind::kReference}}, asked};
  // As cuda:0,0, for tests of several executors.
  if (name == "reference:0,0") return {{{DeviceKind::kReference}, {DeviceKind::kReference}}, asked};
  if (name != "auto" && name != "cuda" && !name.starts_with("cuda:")) refuse(request);

  const std::vector<Device> devices = parse_gpus(name.starts_with("cuda:") ? name : "0", request);
  const GpuCount gpus = count_gpus();
  if (gpus.count == 0 && name == "auto") return {{{DeviceKind::kCpu}}, gpus.why_none};
  if (gpus.count == 0) fail(Code::kUnavailable, "cannot use {}: {}; use --device cpu", name, gpus.why_none);
  for (const Device& device : devices) {
    if (device.index >= gpus.count) {
      fail(Code::kUnavailable, "there is no cuda:{}: the GPUs here are numbered 0 to {}", device.index,
           gpus.count - 1);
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
#ifdef FUSELINE_CUDA
  if (device.kind == DeviceKind::kCuda) return open_cuda_backend(device.index, options);
#endif
  fail(Code::kUnsupported, "this build has no {} back end", device.kind == DeviceKind::kCpu ? "CPU" : "CUDA");
}

}  // namespace fuseline
