// The two sets of tensor-core kernels. Both take the same arguments, weights and memory.
#pragma once

#include "kernels/gpu/attention.h"
#include "kernels/gpu/conv.h"

namespace fuseline::gpu {

namespace sm80 {
void gemm(const Launch& launch, const GemmArgs& args);
void gemm_of_bytes(const Launch& launch, const GemmArgs& args);
void attention(const Launch& launch, const AttentionArgs& args);
void wide_attention(const Launch& launch, const AttentionArgs& args);
void conv(const Launch& launch, const ConvArgs& args);
}  // namespace sm80

// Only in a build for sm_90a.
namespace sm90 {
void gemm(const Launch& launch, const GemmArgs& args);
void gemm_of_bytes(const Launch& launch, const GemmArgs& args);
void attention(const Launch& launch, const AttentionArgs& args);
}  // namespace sm90

bool built_for_hopper();

}  // namespace fuseline::gpu
