// ROCm's runtime is loaded by the program, not by the linker, so that the program starts without it.
#pragma once

#include <string>

namespace fuseline::gpu {

// Empty if it has loaded. Otherwise every call of HIP fails.
const std::string& why_hip_is_missing();

}  // namespace fuseline::gpu
