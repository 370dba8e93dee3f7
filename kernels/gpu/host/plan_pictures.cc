// The launches for `Conv` and `GroupNorm`, a picture at a time.
#include "base/status.h"
#include "kernels/gpu/conv.h"
#include "kernels/gpu/group_norm.h"
#include "kernels/gpu/host/plan_ops.h"

namespace fuseline::gpu {
namespace {

Matrix picture_in(const Place& place, const Frame& frame, int picture) {
  return place.in(frame.arena + frame.shape->first_row(place.rows, picture) * place.row_bytes());
}

// The product that the op is, with its weights in the order of `ConvArgs::in`.
Linear as_product(const Conv& op) {
  const Tensor& matrix = op.weights.matrix;
  const int taps = op.across.size * op.down.size;
  const int64_t columns = conv_columns(op.in.columns, taps);
  std::vector<float> ordered(matrix.rows * columns);
  std::vector<float> row(matrix.columns);
  for (int64_t output = 0; output < matrix.rows; ++output) {
    matrix.read_row(output, row.data());
    for (int i = 0; i < matrix.columns; ++i)
      ordered[output * columns + i % taps * (columns / taps) + i / taps] = row[i];
  }
  matrix.release_pages();
  return {.in = {.columns = static_cast<int>(columns)},
          .weights = {{Tensor::from(std::move(ordered), matrix.rows, columns), op.weights.bias}},
          .residual = op.residual};
}

}  // namespace

Enqueue plan_op(const Step& step, const Conv& op, const Placement& places, Plan& plan) {
  if (plan.path == Path::kAmd)
    fail(Code::kUnsupported, "{}: there is no convolution for AMD GPUs; use --device cpu", step.name);
  const int64_t columns = conv_columns(op.in.columns, int64_t{op.across.size} * op.down.size);
  if (columns > kMostConvColumns)
    fail(Code::kUnsupported, "{}: on a GPU an output may have {} weights, not {}", step.name,
         kMostConvColumns, columns);
  plan.depends_on_shape = true;
  const PackedLinear packed = plan.weights.linear(as_product(op), nullptr, nullptr);
  const ConvArgs fixed = {
      {.weights = packed.weights, .products = packed.products, .bias = packed.bias, .gain = packed.gain},
      op.in.columns,
      {},
      0,
      op.across,
      op.down,
      op.upsamples};
  return [fixed, in = places.aligned(step, op.in), residual = places.aligned(step, op.residual),
          out = places.of(step.out)](const Launch& launch, const Frame& frame) {
    for (int picture = 0; picture < frame.shape->sequences; ++picture) {
      ConvArgs args = fixed;
      args.in = picture_in(in, frame, picture);
      args.in.columns = args.weights.columns;
      args.residual = picture_in(residual, frame, picture);
      args.out = picture_in(out, frame, picture);
      args.rows.most = args.likely_rows = frame.shape->length(out.rows, picture);
      args.size = frame.shape->picture(in.rows, picture);
      args.out_width = frame.shape->picture(out.rows, picture).width;
      conv(launch, args);
    }
  };
}

Enqueue plan_op(const Step& step, const GroupNorm& op, const Placement& places, Plan& plan) {
  if (op.in.columns > kWidestGroupNorm)
    fail(Code::kUnsupported, "{}: on a GPU a row may have {} columns, not {}", step.name, kWidestGroupNorm,
         op.in.columns);
  plan.depends_on_shape = true;
  const NormConstants norm = plan.weights.norm(op.weights);
  const GroupNormArgs fixed = {
      .groups = op.groups,
      .gain = norm.gain,
      .bias = norm.bias,
      .epsilon = norm.epsilon,
      .activation = op.activation,
      .scratch =
          static_cast<float2*>(plan.weights.allocate(group_norm_scratch_bytes(op.in.columns, op.groups)))};
  return [fixed, in = places.aligned(step, op.in), out = places.of(step.out)](const Launch& launch,
                                                                              const Frame& frame) {
    for (int picture = 0; picture < frame.shape->sequences; ++picture) {
      GroupNormArgs args = fixed;
      args.in = picture_in(in, frame, picture);
      args.out = picture_in(out, frame, picture);
      args.rows = frame.shape->length(in.rows, picture);
      group_norm(launch, args);
    }
  };
}

}  // namespace fuseline::gpu
