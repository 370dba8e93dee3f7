// The C functions: each checks its arguments, launches, and turns an exception into a status.
#include <algorithm>
#include <cmath>
#include <string>

#include "base/status.h"
#include "kernels/gpu/attention.h"
#include "kernels/gpu/dense_attention.h"
#include "kernels/gpu/device.h"
#include "kernels/include/direct.h"

namespace fuseline::gpu {
namespace {

thread_local std::string last_error;

template <typename Body>
FuselineStatus status_of(const Body& body) {
  try {
    body();
    return FUSELINE_OK;
  } catch (...) {
    Status status = current_status();
    last_error = std::move(status.message);
    if (status.code == Code::kInvalidArgument) return FUSELINE_INVALID_ARGUMENT;
    return status.code == Code::kUnsupported ? FUSELINE_UNSUPPORTED : FUSELINE_FAILED;
  }
}

template <typename Struct>
Struct read_struct(std::string_view op, const Struct* given) {
  if (given == nullptr) fail(Code::kInvalidArgument, "{}: its arguments must not be null", op);
  if (given->struct_size != sizeof(Struct)) {
    fail(Code::kInvalidArgument, "{}: struct_size must be the struct's sizeof, {} in this version, not {}",
         op, sizeof(Struct), given->struct_size);
  }
  return *given;
}

DType narrow_type(std::string_view op, int32_t type) {
  if (type != FUSELINE_FP16 && type != FUSELINE_BF16)
    fail(Code::kInvalidArgument, "{}: the type must be FUSELINE_FP16 or FUSELINE_BF16, not {}", op, type);
  return type == FUSELINE_FP16 ? DType::kF16 : DType::kBF16;
}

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

Launch launch_for(const FuselineAttention& op, void* stream) {
  return {.stream = static_cast<StreamHandle>(stream),
          .type = narrow_type("attention", op.type),
          .lanes = lanes_of_current_gpu()};
}

}  // namespace

extern "C" {

const char* fuseline_last_error() { return last_error.c_str(); }

FuselineStatus fuseline_add_rms_norm(const FuselineAddRmsNorm* op, void* stream) {
  return status_of([&] {
    const FuselineAddRmsNorm own = read_struct("add_rms_norm", op);
    fuseline::add_rms_norm({own.x, own.residual, own.weight, own.rows, own.columns, own.stride,
                            narrow_type("add_rms_norm", own.type), own.epsilon, own.gemma != 0, stream});
  });
}

FuselineStatus fuseline_attention(const FuselineAttention* op, void* stream) {
  return status_of([&] {
    const FuselineAttention own = read_attention(op);
    if (own.batch > 0) dense_attention(launch_for(own, stream), own);
  });
}

FuselineStatus fuseline_attention_backward(const FuselineAttention* op,
                                           const FuselineAttentionGradients* gradients, void* stream) {
  return status_of([&] {
    const FuselineAttention own = read_attention(op);
    const FuselineAttentionGradients of = read_struct("attention", gradients);
    if (own.head_size > kWidestHeadWithGradients) {
      fail(Code::kUnsupported, "attention: gradients need a head size of at most {}, not {}",
           kWidestHeadWithGradients, own.head_size);
    }
    require_heads(own, "the gradient of out", of.out, own.queries);
    require_heads(own, "the gradient of q", of.q, own.queries);
    require_heads(own, "the gradient of k", of.k, own.keys);
    require_heads(own, "the gradient of v", of.v, own.keys);
    if (own.batch == 0) return;
    if (own.queries > 0 && (own.log_sum_exp == nullptr || of.scratch == nullptr))
      fail(Code::kInvalidArgument, "attention: for gradients, log_sum_exp and scratch must not be null");
    attention_gradients(launch_for(own, stream), own, of);
  });
}

}  // extern "C"

}  // namespace fuseline::gpu
