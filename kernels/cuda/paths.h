// The two sets of tensor-core kernels. Both take the same arguments, weights and memory.
#pragma once

#include "kernels/gpu/attention.h"
#include "kernels/gpu/conv.h"
#include "kernels/gpu/dense_attention.h"

namespace fuseline::gpu {

constexpr int kWidestHeadWithGradients = 128;

namespace sm80 {
void gemm(const Launch& launch, const GemmArgs& args);
void gemm_of_bytes(const Launch& launch, const GemmArgs& args);
void attention(const Launch& launch, const AttentionArgs& args);
void wide_attention(const Launch& launch, const AttentionArgs& args);
void dense_attention(const Launch& launch, const FuselineAttention& op);
void attention_gradients(const Launch& launch, const FuselineAttention& op,
                         const FuselineAttentionGradients& gradients);

// These take one picture.
void conv(const Launch& launch, const ConvArgs& args);
bool is_narrow(const ConvArgs& args);
void narrow_conv(const Launch& launch, const ConvArgs& args);
}  // namespace sm80

// Only in a build for sm_90a. What they do not take goes to the others, by its shape and never by the batch.
namespace sm90 {
void gemm(const Launch& launch, const GemmArgs& args);
void gemm_of_bytes(const Launch& launch, const GemmArgs& args);
bool takes_attention(const AttentionArgs& args);
void attention(const Launch& launch, const AttentionArgs& args);
bool takes_dense(const FuselineAttention& op);
bool takes_gradients(const FuselineAttention& op, const FuselineAttentionGradients& gradients);
void dense_attention(const Launch& launch, const FuselineAttention& op);
void attention_gradients(const Launch& launch, const FuselineAttention& op,
                         const FuselineAttentionGradients& gradients);
bool takes_conv(const ConvArgs& args);
void conv(const Launch& launch, const ConvArgs& args);
}  // namespace sm90

bool built_for_hopper();

}  // namespace fuseline::gpu
