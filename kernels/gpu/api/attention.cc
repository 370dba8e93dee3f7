#include <algorithm>
#include <cmath>

#include "kernels/gpu/api/calls.h"
#include "kernels/gpu/attention.h"
#include "kernels/gpu/dense_attention.h"

namespace fuseline::gpu {
namespace {

void require_heads(const FuselineAttention& op, std::string_view name, const FuselineHeads& heads, int rows) {
  if (rows == 0 || op.batch == 0) return;
  if (heads.data == nullptr) fail(Code::kInvalidArgument, "attention: {} must not be null", name);
  if (reinterpret_cast<uintptr_t>(heads.data) % kVectorBytes != 0 ||
      (heads.batch_stride | heads.head_stride | heads.row_stride) % kVector != 0) {
    fail(Code::kInvalidArgument,
         "attention: rows must start at multiples of 16 bytes, but {} is at {} with strides of {}, {} and {}",
         name, heads.data, heads.batch_stride, heads.head_stride, heads.row_stride);
  }
  if (heads.row_stride < 0 || heads.row_stride > kLongestRowStride) {
    fail(Code::kInvalidArgument, "attention: the row stride of {} must be from 0 to {}, not {}", name,
         kLongestRowStride, heads.row_stride);
  }
}

FuselineAttention read_attention(const FuselineAttention* given) {
  FuselineAttention op = read_struct("attention", given);
  narrow_type("attention", op.type);
  if (op.key_heads == 0) op.key_heads = op.heads;
  if (op.heads < 1 || op.key_heads < 1 || op.heads % op.key_heads != 0)
    fail(Code::kInvalidArgument, "attention: {} heads cannot share {} key heads", op.heads, op.key_heads);
  if (op.head_size < 1 || !takes_head_size(op.head_size)) {
    fail(Code::kInvalidArgument, "attention: the head size must be a multiple of 8 up to 256, not {}",
         op.head_size);
  }
  // Then no index of a row or of a thread overflows.
  const double rows = 1.0 * op.batch * op.heads * std::max({op.queries, op.keys, 128});
  if (op.batch < 0 || op.queries < 0 || op.keys < 0 || rows >= KeyWindow::kAll) {
    fail(Code::kInvalidArgument,
         "attention: sizes must not be negative, nor make {} rows, but there are {} x {} heads of {} queries "
         "and {} keys",
         KeyWindow::kAll, op.batch, op.heads, op.queries, op.keys);
  }
  if (op.window < 0 || !std::isfinite(op.scale)) {
    fail(Code::kInvalidArgument,
         "attention: expected a finite scale and a window of 0 or more, not {} and {}", op.scale, op.window);
  }
  const int32_t mask = op.mask.type;
  if (op.mask.data != nullptr && mask != FUSELINE_BOOL && mask != FUSELINE_FP32 && mask != op.type) {
    fail(Code::kInvalidArgument,
         "attention: the mask's type must be FUSELINE_BOOL, FUSELINE_FP32 or that of q, not {}", mask);
  }
  require_heads(op, "q", op.q, op.queries);
  require_heads(op, "k", op.k, op.keys);
  require_heads(op, "v", op.v, op.keys);
  require_heads(op, "out", op.out, op.queries);
  if (op.scale == 0) op.scale = 1 / std::sqrt(static_cast<float>(op.head_size));
  return op;
}

}  // namespace

extern "C" {

FuselineStatus fuseline_attention(const FuselineAttention* op, void* stream) {
  return status_of([&] {
    const FuselineAttention own = read_attention(op);
    if (own.batch > 0) dense_attention(launch_on("attention", stream, own.type), own);
  });
}

FuselineStatus fuseline_attention_backward(const FuselineAttention* op,
                                           const FuselineAttentionGradients* gradients, void* stream) {
  return status_of([&] {
    const FuselineAttention own = read_attention(op);
    const FuselineAttentionGradients of = read_struct("attention", gradients);
    if (own.head_size > widest_head_with_gradients()) {
      fail(Code::kUnsupported, "attention: gradients need a head size of at most {}, not {}",
           widest_head_with_gradients(), own.head_size);
    }
    require_heads(own, "the gradient of out", of.out, own.queries);
    require_heads(own, "the gradient of q", of.q, own.queries);
    require_heads(own, "the gradient of k", of.k, own.keys);
    require_heads(own, "the gradient of v", of.v, own.keys);
    if (own.batch == 0) return;
    if (own.queries > 0 && (own.log_sum_exp == nullptr || of.scratch == nullptr))
      fail(Code::kInvalidArgument, "attention: for gradients, log_sum_exp and scratch must not be null");
    attention_gradients(launch_on("attention", stream, own.type), own, of);
  });
}

}  // extern "C"

}  // namespace fuseline::gpu
