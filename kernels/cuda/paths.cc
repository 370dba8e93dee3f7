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
  if constexpr (kBuiltForHopper) {
    if (launch.path == Path::kSm90 && sm90::takes_attention(args)) return sm90::attention(launch, args);
  }
  (takes_head_size(args.q.columns / args.heads) ? sm80::attention : sm80::wide_attention)(launch, args);
}

void dense_attention(const Launch& launch, const FuselineAttention& op) {
  if constexpr (kBuiltForHopper) {
    if (launch.path == Path::kSm90 && sm90::takes_dense(op)) return sm90::dense_attention(launch, op);
  }
  sm80::dense_attention(launch, op);
}

int widest_head_with_gradients() { return kWidestHeadWithGradients; }

void attention_gradients(const Launch& launch, const FuselineAttention& op,
                         const FuselineAttentionGradients& gradients) {
  if constexpr (kBuiltForHopper) {
    if (launch.path == Path::kSm90 && sm90::takes_gradients(op, gradients))
      return sm90::attention_gradients(launch, op, gradients);
  }
  sm80::attention_gradients(launch, op, gradients);
}

void conv(const Launch& launch, const ConvArgs& args) {
  const bool narrow = sm80::is_narrow(args);
  if constexpr (kBuiltForHopper) {
    if (launch.path == Path::kSm90 && !narrow && sm90::takes_conv(args)) return sm90::conv(launch, args);
  }
  ConvArgs one = args;
  one.pictures = 1;
  for (int picture = 0; picture < args.pictures; ++picture, one.skip(1))
    (narrow ? sm80::narrow_conv : sm80::conv)(launch, one);
}

}  // namespace fuseline::gpu
