// A caller's attention, as the copy engine sees it.
#pragma once

#include "kernels/cuda/sm90/tensor_map.h"

namespace fuseline::gpu::sm90 {

inline HeadsTensor like_queries(const FuselineAttention& op, const FuselineHeads& layout) {
  return {layout, op.head_size, op.queries, op.heads, op.batch};
}

inline HeadsTensor like_keys(const FuselineAttention& op, const FuselineHeads& layout) {
  return {layout, op.head_size, op.keys, op.key_heads, op.batch};
}

}  // namespace fuseline::gpu::sm90
