#include "kernels/cuda/paths.h"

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
  if (!takes_head_size(args.q.columns / args.heads)) return sm80::wide_attention(launch, args);
  if constexpr (kBuiltForHopper) {
    if (launch.path == Path::kSm90) return sm90::attention(launch, args);
  }
  sm80::attention(launch, args);
}

void conv(const Launch& launch, const ConvArgs& args) { sm80::conv(launch, args); }

}  // namespace fuseline::gpu
