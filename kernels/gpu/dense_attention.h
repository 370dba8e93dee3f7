// Attention on a caller's strided tensors, and its gradients.
#pragma once

#include "kernels/gpu/launch.h"
#include "kernels/include/fuseline_kernels.h"

namespace fuseline::gpu {

constexpr int64_t kLongestRowStride = 1 << 23;

// The op is valid, has its defaults filled in, and has a batch and heads.
void dense_attention(const Launch& launch, const FuselineAttention& op);

// With weights P = exp(scores - log-sum-exp), and dS = P * (dOut V^T - the row's sum of dOut * Out):
//
//   dQ = scale * dS K     dK = scale * dS^T Q     dV = P^T dOut
//
// A block keeps the rows of one gradient, and works out P again as the other side streams past. So no sum is
// shared between blocks, and none needs an atomic.
void attention_gradients(const Launch& launch, const FuselineAttention& op,
                         const FuselineAttentionGradients& gradients);
int widest_head_with_gradients();

}  // namespace fuseline::gpu
