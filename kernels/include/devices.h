// From `--device` to back ends.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/include/backend.h"

namespace fuseline {

enum class DeviceKind : uint8_t { kReference, kCpu, kCuda, kHip };

constexpr bool is_gpu(DeviceKind kind) { return kind == DeviceKind::kCuda || kind == DeviceKind::kHip; }

struct Device {
  DeviceKind kind = DeviceKind::kCpu;
  int index = 0;
};

struct DeviceChoice {
  std::vector<Device> devices;  // One an executor; never empty.
  std::string reason;           // For the log: "no NVIDIA driver is installed".
};

// `request` is auto, cpu, cuda[:N,...], hip[:N,...] or reference (the slow specification). `auto` takes the
// first GPU, or the CPU where there is none. Throws kInvalidArgument for other text, and kUnavailable or
// kUnsupported for a device that is absent or, even under `auto`, present but unusable.
DeviceChoice choose_devices(std::string_view request);

std::unique_ptr<Backend> open_backend(const Device& device, const BackendOptions& options = {});

}  // namespace fuseline
