#include "kernels/include/direct.h"

#include "base/status.h"
#include "kernels/gpu/device.h"
#include "kernels/gpu/row_ops.h"

namespace fuseline {

void add_rms_norm(const AddRmsNorm& op) {
  const int stride = op.stride == 0 ? op.columns : op.stride;
  if (op.type != DType::kF16 && op.type != DType::kBF16)
    fail(Code::kInvalidArgument, "add_rms_norm: the type must be fp16 or bf16, not {}", dtype_name(op.type));
  if (op.rows < 0 || op.columns < 1 || op.columns > gpu::kWidestRow || stride < op.columns) {
    fail(Code::kInvalidArgument,
         "add_rms_norm: rows must have 1 to {} columns and not overlap, but {} rows have {}, with a stride "
         "of {}",
         gpu::kWidestRow, op.rows, op.columns, stride);
  }
  if (op.rows == 0) return;
  if (op.x == nullptr || op.residual == nullptr || op.weight == nullptr)
    fail(Code::kInvalidArgument, "add_rms_norm: x, residual and weight must not be null");

  // Chaining is safe after any kernel, as this one reads nothing before that one has ended.
  gpu::add_rms_norm({.stream = static_cast<gpu::StreamHandle>(op.stream),
                     .type = op.type,
                     .lanes = gpu::lanes_of_current_gpu(),
                     .chained = true},
                    {.x = {op.x, op.columns, stride},
                     .residual = {op.residual, op.columns, stride},
                     .gain = {const_cast<void*>(op.weight), op.columns},
                     .gain_offset = op.gemma ? 1.0F : 0.0F,
                     .epsilon = op.epsilon,
                     .rows = op.rows});
}

}  // namespace fuseline
