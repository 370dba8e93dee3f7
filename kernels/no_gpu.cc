// Stands in for the GPU back end in a build without one.
#include "base/status.h"
#include "kernels/gpu/backend.h"

namespace fuseline {

std::optional<DeviceKind> built_gpu_kind() { return std::nullopt; }

GpuCount count_gpus() { return {.why_none = "this build has no GPU back end"}; }

void require_usable_gpu(int /*index*/) { fail(Code::kUnsupported, "{}", count_gpus().why_none); }

std::unique_ptr<Backend> open_gpu_backend(int /*index*/, const BackendOptions& /*options*/) {
  fail(Code::kUnsupported, "{}", count_gpus().why_none);
}

}  // namespace fuseline
