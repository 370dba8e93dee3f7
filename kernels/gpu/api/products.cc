#include "kernels/gpu/api/calls.h"
#include "kernels/gpu/pack.h"

namespace fuseline::gpu {
namespace {

constexpr int kMostOutputs = 1 << 22;
constexpr int kMostRows = 1 << 28;  // Also pixels along an axis.
constexpr int kLongestStep = 4096;  // A kernel's size, stride, dilation or padding.
// So many fill any GPU, and their tiles can be numbered with the most outputs.
constexpr int64_t kPixelsALaunch = 1 << 18;

PackedWeights layout_of(std::string_view op, int outputs, int inputs, int64_t taps, bool in_bytes,
                        const void* data = nullptr) {
  require_range(op, "outputs", outputs, 1, kMostOutputs);
  require_range(op, "inputs", inputs, 1, kMostConvColumns);
  require_range(op, "the weights of an output", conv_columns(inputs, taps), 1, kMostConvColumns);
  return {outputs, static_cast<int>(conv_columns(inputs, taps)), in_bytes ? 1 : 2, const_cast<void*>(data)};
}

int one_if_zero(std::string_view op, std::string_view name, int value) {
  require_range(op, name, value, 0, kLongestStep);
  return std::max(value, 1);
}

// It fills in the defaults.
PackedWeights read_weights(FuselineWeights& weights, void* packed) {
  constexpr std::string_view kName = "pack_weights";
  narrow_type(kName, weights.type);
  weights.height = one_if_zero(kName, "height", weights.height);
  weights.width = one_if_zero(kName, "width", weights.width);
  const int taps = weights.height * weights.width;
  if (weights.byte_type != 0) {
    read_byte_type(kName, weights.byte_type);
    if (taps > 1) fail(Code::kUnsupported, "{}: a convolution has no 8-bit kernel", kName);
  }
  return layout_of(kName, weights.outputs, weights.inputs, taps, weights.byte_type != 0, packed);
}

std::optional<ByteType> optional_byte_type(std::string_view op, int32_t type) {
  return type == 0 ? std::nullopt : std::optional(read_byte_type(op, type));
}

// All but the input.
GemmArgs product_of(std::string_view op, const PackedWeights& packed, const FuselineRows& residual,
                    const FuselineRows& out, int rows) {
  require_aligned(op, "packed", packed.data);
  // The kernels number their tiles in 32 bits.
  require_range(op, "rows times outputs", int64_t{rows} * round_up(packed.outputs, 256), 0, int64_t{1} << 40);
  const bool adds = residual.data != nullptr;
  return {.weights = packed.matrix(),
          .products = packed.outputs,
          .bias = packed.constants(0),
          .gain = adds ? packed.constants(1) : nullptr,
          .residual = adds ? read_rows(op, "residual", residual, packed.outputs) : Matrix{},
          .out = read_rows(op, "out", out, packed.outputs),
          .rows = {.most = rows},
          .likely_rows = rows};
}

void run(const FuselineLinear& op, void* stream) {
  constexpr std::string_view kName = "linear";
  require_range(kName, "rows", op.rows, 0, kMostRows);
  const std::optional<ByteType> bytes = optional_byte_type(kName, op.byte_type);
  const PackedWeights packed = layout_of(kName, op.outputs, op.inputs, 1, bytes.has_value(), op.packed);
  const Activation activation = read_activation(kName, op.activation);
  const Launch launch = launch_on(kName, stream, op.type, bytes);
  if (op.rows == 0) return;
  GemmArgs args = product_of(kName, packed, op.residual, op.out, op.rows);
  args.in = read_rows(kName, "x", op.x, op.inputs, packed.element_bytes);
  args.weights.columns = op.inputs;
  args.activation = activation;
  if (bytes) {
    require_aligned(kName, "x_scales", op.x_scales);
    args.in_bytes = {args.in, const_cast<float*>(op.x_scales), *bytes, Scales::kToken};
    args.weight_scales = packed.constants(2);
  }
  gemm(launch, args);
}

// Returns the result's pixels.
int read_axis(const FuselineAxis& given, bool upsamples, ConvAxis& axis) {
  constexpr std::string_view kName = "conv2d";
  require_range(kName, "an axis's pixels", given.pixels, 1, kMostRows);
  for (const int padding : {given.before, given.after})
    require_range(kName, "padding", padding, 0, kLongestStep);
  axis = {one_if_zero(kName, "a kernel's size", given.size), one_if_zero(kName, "a stride", given.stride),
          one_if_zero(kName, "a dilation", given.dilation), given.before, given.after};
  const int padded = (upsamples ? 2 : 1) * given.pixels + axis.before + axis.after;
  if (padded < axis.span())
    fail(Code::kInvalidArgument, "{}: the kernel spans {} pixels, but the padded picture only {}", kName,
         axis.span(), padded);
  return (padded - axis.span()) / axis.stride + 1;
}

void run(const FuselineConv2d& op, void* stream) {
  constexpr std::string_view kName = "conv2d";
  ConvArgs args = {{}, op.inputs, {op.across.pixels, op.down.pixels}};
  args.upsamples = op.upsamples != 0;
  args.out_width = read_axis(op.across, args.upsamples, args.across);
  const int64_t pixels = int64_t{args.out_width} * read_axis(op.down, args.upsamples, args.down);
  require_range(kName, "a picture's pixels", std::max(pixels, args.size.pixels()), 1, kMostRows);
  require_range(kName, "batch", op.batch, 0, kMostRows);
  const PackedWeights packed =
      layout_of(kName, op.outputs, op.inputs, int64_t{args.across.size} * args.down.size, false, op.packed);
  const Launch launch = launch_on(kName, stream, op.type);
  if (op.batch == 0) return;
  static_cast<GemmArgs&>(args) = product_of(kName, packed, op.residual, op.out, static_cast<int>(pixels));
  args.in = read_rows(kName, "x", op.x, op.inputs);
  args.in.columns = packed.columns;
  const int64_t at_once = std::max<int64_t>(1, kPixelsALaunch / std::max(pixels, args.size.pixels()));
  for (int left = op.batch; left > 0; left -= args.pictures) {
    args.pictures = static_cast<int>(std::min<int64_t>(left, at_once));
    conv(launch, args);
    args.skip(args.pictures);
  }
}

}  // namespace

extern "C" {

size_t fuseline_packed_bytes(const FuselineWeights* weights) {
  size_t bytes = 0;
  status_of([&] {
    FuselineWeights own = read_struct("pack_weights", weights);
    bytes = read_weights(own, nullptr).bytes();
  });
  return bytes;
}

FuselineStatus fuseline_pack_weights(const FuselineWeights* weights, void* packed, void* stream) {
  return status_of([&] {
    constexpr std::string_view kName = "pack_weights";
    FuselineWeights own = read_struct(kName, weights);
    const PackedWeights to = read_weights(own, packed);
    if (own.weight == nullptr) fail(Code::kInvalidArgument, "{}: weight must not be null", kName);
    require_aligned(kName, "packed", packed);
    pack_weights(launch_on(kName, stream, own.type, optional_byte_type(kName, own.byte_type)), own, to);
  });
}

FuselineStatus fuseline_linear(const FuselineLinear* op, void* stream) {
  return status_of([&] { run(read_struct("linear", op), stream); });
}

FuselineStatus fuseline_conv2d(const FuselineConv2d* op, void* stream) {
  return status_of([&] { run(read_struct("conv2d", op), stream); });
}

}  // extern "C"

}  // namespace fuseline::gpu
