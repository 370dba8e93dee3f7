#include <climits>

#include "kernels/gpu/api/calls.h"
#include "kernels/gpu/group_norm.h"
#include "kernels/gpu/row_ops.h"
#include "kernels/include/direct.h"

namespace fuseline::gpu {
namespace {

void run(const FuselineLayerNormQuantize& op, void* stream) {
  constexpr std::string_view kName = "layer_norm_quantize";
  require_range(kName, "rows", op.rows, 0, INT_MAX / 2);
  require_range(kName, "columns", op.columns, 1, kWidestRow);
  const ByteType type = read_byte_type(kName, op.byte_type);
  const Launch launch = launch_on(kName, stream, op.type, type);
  if (op.rows == 0) return;
  require_aligned(kName, "scales", op.scales);
  if (op.weight != nullptr || op.bias != nullptr) require_aligned(kName, "weight", op.weight);
  if (op.bias != nullptr) require_aligned(kName, "bias", op.bias);
  norm(launch,
       {.in = read_rows(kName, "x", op.x, op.columns),
        .bytes = {{read_rows(kName, "bytes", op.bytes, op.columns, 1), op.scales, type, Scales::kToken}},
        .norm = {op.weight, op.bias, op.epsilon},
        .rows = {.most = op.rows}});
}

void run(const FuselineGroupNorm& op, void* stream) {
  constexpr std::string_view kName = "group_norm";
  require_range(kName, "batch", op.batch, 0, INT_MAX);
  require_range(kName, "pixels", op.pixels, 0, INT_MAX / 2);
  require_range(kName, "channels", op.channels, 1, kWidestGroupNorm);
  if (op.groups < 1 || op.channels % op.groups != 0)
    fail(Code::kInvalidArgument, "{}: {} channels cannot make {} equal groups", kName, op.channels,
         op.groups);
  if (op.activation != 0 && op.activation != FUSELINE_SILU)
    fail(Code::kInvalidArgument, "{}: the activation must be 0 or FUSELINE_SILU, not {}", kName,
         op.activation);
  const Launch launch = launch_on(kName, stream, op.type);
  if (op.batch == 0 || op.pixels == 0) return;
  require_aligned(kName, "scratch", op.scratch);
  if (op.weight == nullptr) fail(Code::kInvalidArgument, "{}: weight must not be null", kName);
  const Matrix in = read_rows(kName, "x", op.x, op.channels);
  const Matrix out = read_rows(kName, "out", op.out, op.channels);
  group_norm(launch, {in, out, op.pixels, op.groups, op.weight, op.bias, op.epsilon,
                      read_activation(kName, op.activation), static_cast<float2*>(op.scratch), op.batch});
}

}  // namespace

extern "C" {

FuselineStatus fuseline_add_rms_norm(const FuselineAddRmsNorm* op, void* stream) {
  return status_of([&] {
    const FuselineAddRmsNorm own = read_struct("add_rms_norm", op);
    fuseline::add_rms_norm({own.x, own.residual, own.weight, own.rows, own.columns, own.stride,
                            narrow_type("add_rms_norm", own.type), own.epsilon, own.gemma != 0, stream});
  });
}

FuselineStatus fuseline_layer_norm_quantize(const FuselineLayerNormQuantize* op, void* stream) {
  return status_of([&] { run(read_struct("layer_norm_quantize", op), stream); });
}

size_t fuseline_group_norm_scratch_bytes(int32_t channels, int32_t groups) {
  return group_norm_scratch_bytes(std::clamp(channels, 1, kWidestGroupNorm),
                                  std::clamp(groups, 1, kWidestGroupNorm));
}

FuselineStatus fuseline_group_norm(const FuselineGroupNorm* op, void* stream) {
  return status_of([&] { run(read_struct("group_norm", op), stream); });
}

}  // extern "C"

}  // namespace fuseline::gpu
