#include "kernels/cuda/paths.h"

#include "base/status.h"
#include "kernels/gpu/dense_attention.h"

namespace fuseline::gpu {

#ifdef FUSELINE_SM90
constexpr bool kBuiltForHopper = true;
#else
constexpr bool kBuiltForHopper = false;
#endif

bool built_for_hopper() { return kBuiltForHopper; }

void gemm(const Launch& launch, const GemmArgs& args) {
  if constexpr (kBuiltForHopper) {
    if (launch.path == Path::kSm90) return (args.in_bytes ? sm90::gemm_of_bytes : sm90::gemm)(launch, args);
  }
  (args.in_bytes ? sm80::gemm_of_bytes : sm80::gemm)(launch, args);
}

void attention(const Launch& launch, const AttentionArgs& args) {
  if constexpr (kBuiltForHopper) {
    if (launch.path == Path::kSm90) return sm90::attention(launch, args);
  }
  sm80::attention(launch, args);
}

void dense_attention(const Launch& /*launch*/, const FuselineAttention& /*op*/) {
  fail(Code::kUnsupported, "attention: only a build for HIP has a kernel for a caller's own tensors");
}

void attention_gradients(const Launch& /*launch*/, const FuselineAttention& /*op*/,
                         const FuselineAttentionGradients& /*gradients*/) {
  fail(Code::kUnsupported, "attention: only a build for HIP has kernels for its gradients");
}

}  // namespace fuseline::gpu
