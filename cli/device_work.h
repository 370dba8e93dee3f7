// What `fuseline check` and `fuseline tune` share.
#pragma once

#include <cstdio>

#include "base/cpus.h"
#include "cli/settings.h"
#include "kernels/include/self_check.h"

namespace fuseline {

// It touches no driver until it is called, which a child process does.
inline OpenBackend only_device(const Settings& settings) {
  return [request = settings.engine.device](const BackendOptions& options) {
    const std::vector<Device> devices = choose_devices(request).devices;
    if (devices.size() > 1)
      fail(Code::kInvalidArgument, "this runs on one device, but --device names {}", devices.size());
    return open_backend(devices.front(), options);
  };
}

inline BackendOptions backend_options(const Settings& settings) {
  BackendOptions options = settings.engine.backend();
  if (options.threads == 0) options.threads = usable_cpus();
  return options;
}

inline void print_line(std::string_view line) {
  std::fputs(text("{}\n", line).c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace fuseline
