// Attention on a caller's strided tensors, and its gradients.
#pragma once

#include "kernels/gpu/launch.h"
#include "kernels/include/fuseline_kernels.h"

namespace fuseline::gpu {

constexpr int kWidestHeadWithGradients = 160;
constexpr int64_t kLongestRowStride = 1 << 23;

// The op is valid, has its defaults filled in, and has a batch and heads. Both may throw kUnsupported.
void dense_attention(const Launch& launch, const FuselineAttention& op);
void attention_gradients(const Launch& launch, const FuselineAttention& op,
                         const FuselineAttentionGradients& gradients);

}  // namespace fuseline::gpu
