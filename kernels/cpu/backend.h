// The CPU back end: fp32 and int8 on oneDNN and vectorised code. This header needs neither.
#pragma once

#include <memory>

#include "kernels/include/backend.h"

namespace fuseline {

std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options);

}  // namespace fuseline
