#include <cstdlib>

#include "base/ascii.h"
#include "base/status.h"
#include "kernels/include/backend.h"

namespace fuseline {

CudaKernels cuda_kernels_of_environment() {
  const char* variable = std::getenv("FUSELINE_CUDA_KERNELS");
  const std::string name = ascii_lower(variable != nullptr ? variable : "");
  if (name == "sm80") return CudaKernels::kSm80;
  if (name.empty() || name == "auto") return CudaKernels::kAuto;
  fail(Code::kInvalidArgument, "FUSELINE_CUDA_KERNELS must be auto or sm80, not {}", variable);
}

}  // namespace fuseline
