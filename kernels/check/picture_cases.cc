// `Conv` and `GroupNorm`, alone and as an autoencoder's blocks.
#include "base/status.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

using Pictures = std::vector<PictureSize>;

constexpr ConvAxis kHalfSize{.size = 3, .stride = 2, .after = 1};
constexpr int kUnalignedInputs = 10;  // Its slice starts inside a vector, which a GPU refuses.

void start_pictures(Draft& d, const Pictures& sizes) {
  d.optional = true;
  d.pictures(sizes);
  d.batch_of_all();
  d.batch_of_each();
}

// `op` lacks only its weights.
Value convolve(Draft& d, int outputs, Conv op, bool bias = true) {
  op.weights = d.weights(outputs, op.in.columns * op.across.size * op.down.size);
  if (!bias) op.weights.bias = {};
  return d.pass.conv(std::move(op));
}

struct ConvShape {
  int inputs, outputs;
  ConvAxis across = kSameSize;
  ConvAxis down = across;
  bool upsamples = false;
};

// With a bias; and then with a residual in its place, from a slice of the input.
void write_conv(Draft& d, const ConvShape& shape, const Pictures& sizes) {
  start_pictures(d, sizes);
  const auto [first, second] = d.input(2 * shape.inputs).split<2>();
  Conv op{
      .in = d.input(shape.inputs), .across = shape.across, .down = shape.down, .upsamples = shape.upsamples};
  op.residual = convolve(d, shape.outputs, op);
  d.pass.output(op.residual);
  op.in = shape.inputs % 8 == 0 || shape.inputs == kUnalignedInputs ? second : first;
  d.pass.output(convolve(d, shape.outputs, op, /*bias=*/false));
}

// Without SiLU and with it. `mean` moves every number, as a trained decoder's are moved.
void write_group_norm(Draft& d, int columns, int groups, float mean, const Pictures& sizes) {
  start_pictures(d, sizes);
  const Value in = d.input(columns, {.row_mean = 0.5F, .outliers = 8});
  for (Sample& sample : d.samples) {
    for (float& x : sample.inputs[0]) x += mean;
    mean *= -0.5F;
  }
  d.pass.output(d.pass.group_norm({.in = in, .groups = groups, .weights = d.norm(kBareLayerNorm, columns)}));
  d.pass.output(d.pass.group_norm(
      {.in = in, .groups = groups, .weights = d.norm(columns, 1, 1e-6F), .activation = Activation::kSilu}));
}

// Down a level, a block and attention there, and up again.
void write_autoencoder(Draft& d, int narrow, int wide, int groups, const Pictures& sizes) {
  start_pictures(d, sizes);
  Pass& p = d.pass;
  const auto normed = [&](Value in, Activation activation = Activation::kSilu) {
    return p.group_norm(
        {.in = in, .groups = groups, .weights = d.norm(in.columns), .activation = activation});
  };
  const auto same_size = [](Value in, Value residual = {}, bool upsamples = false) {
    return Conv{
        .in = in, .across = kSameSize, .down = kSameSize, .upsamples = upsamples, .residual = residual};
  };
  Value x = convolve(d, narrow, same_size(d.input(3)));
  x = convolve(d, narrow, {.in = x, .across = kHalfSize, .down = kHalfSize});
  const Value half = convolve(d, wide, same_size(normed(x)));
  x = convolve(d, wide, {.in = x});
  x = convolve(d, wide, same_size(normed(half), x));
  const auto [q, k, v] =
      p.linear({.in = normed(x, Activation::kNone), .weights = {d.weights(3 * wide, wide)}}).split<3>();
  const Value context = p.attention({.q = q, .k = k, .v = v, .heads = 1});
  x = p.linear({.in = context, .weights = {d.weights(wide, wide)}, .residual = x});
  p.output(x);
  x = convolve(d, narrow, same_size(x, {}, /*upsamples=*/true));
  p.output(convolve(d, 3, same_size(normed(x))));
}

}  // namespace

void write_autoencoder_to_check(Draft& draft) {
  write_autoencoder(draft, 32, 512, 32, {{26, 22}, {4, 6}});
  draft.optional = false;
}

void add_picture_cases(std::vector<Case>& cases) {
  const auto add = [&](std::string name, auto write, const auto&... arguments) {
    cases.push_back({std::move(name), [=](Draft& d) { write(d, arguments...); }});
  };
  const Pictures tiny{{1, 1}, {5, 3}, {2, 17}};
  const Pictures small{{9, 7}, {2, 2}, {18, 5}};
  const Pictures edges{{1, 1}, {16, 16}, {17, 33}, {31, 15}, {130, 2}, {1, 70}};
  const Pictures roomy{{13, 13}, {37, 35}, {70, 14}};

  add("small_conv_3x3", write_conv, ConvShape{16, 32}, small);
  add("small_conv_1x1", write_conv, ConvShape{24, 16, {}}, small);
  add("small_conv_upsampled", write_conv, ConvShape{.inputs = 8, .outputs = 16, .upsamples = true}, tiny);
  add("small_conv_halved", write_conv, ConvShape{8, 16, kHalfSize}, small);
  add("small_conv_3x3_wide", write_conv, ConvShape{72, 40}, small);
  add("small_conv_upsampled_wide", write_conv, ConvShape{.inputs = 32, .outputs = 16, .upsamples = true},
      tiny);
  add("small_conv_to_colours", write_conv, ConvShape{40, 3}, small);
  for (const auto& [inputs, outputs] :
       {std::pair(3, 128), {4, 512}, {128, 3}, {72, 1}, {512, 8}, {64, 64}, {1, 1}, {37, 131}})
    add(text("conv_3x3_{}_to_{}", inputs, outputs), write_conv, ConvShape{inputs, outputs}, edges);
  for (const auto& [inputs, outputs] : {std::pair(128, 256), {512, 256}, {512, 512}})
    add(text("conv_3x3_{}_to_{}", inputs, outputs), write_conv, ConvShape{inputs, outputs}, tiny);
  for (const auto& [inputs, outputs] : {std::pair(4, 4), {256, 128}, {9, 513}})
    add(text("conv_1x1_{}_to_{}", inputs, outputs), write_conv, ConvShape{inputs, outputs, {}}, edges);
  add("conv_upsampled_32", write_conv, ConvShape{.inputs = 32, .outputs = 32, .upsamples = true}, edges);
  add("conv_upsampled_256", write_conv, ConvShape{.inputs = 256, .outputs = 256, .upsamples = true}, tiny);
  add("conv_unaligned_slice", write_conv, ConvShape{kUnalignedInputs, 16}, edges);
  add("conv_halved_128", write_conv, ConvShape{128, 128, kHalfSize}, roomy);

  // An axis is its size, stride, dilation, and padding before and after. Hopper has other kernels for many
  // channels than for few.
  const auto add_both = [&](std::string_view name, ConvShape shape, const Pictures& sizes) {
    add(text("conv_{}", name), write_conv, shape, sizes);
    shape.inputs += 32;
    add(text("conv_{}_wide", name), write_conv, shape, sizes);
  };
  add_both("7x7_stride_2", {3, 64, {7, 2, 1, 3, 3}}, edges);
  add_both("4x4_patches", {3, 40, {4, 4}}, roomy);
  add_both("1x1_stride_3", {16, 8, {1, 3}}, edges);
  add_both("2x2_uneven_padding", {8, 8, {2, 1, 1, 0, 1}, {2, 1, 1, 1, 0}}, edges);
  add_both("5x5_no_padding", {12, 20, {5}}, roomy);
  add_both("dilated", {32, 16, {3, 1, 4, 4, 4}}, edges);
  add_both("padding_past_the_kernel", {4, 16, {3, 1, 1, 5, 19}}, tiny);
  add_both("axes_differ", {5, 7, {1, 3, 1, 2, 0}, {5, 2, 3, 1, 4}}, roomy);
  add_both("3x3_uneven_padding", {16, 144, {3, 1, 1, 0, 3}, {3, 1, 1, 4, 1}}, edges);
  add_both("to_colours_uneven_padding", {8, 3, {3, 1, 1, 0, 3}, {3, 1, 1, 4, 1}}, roomy);
  add_both("upsampled_uneven_padding", {16, 16, {3, 1, 1, 3, 0}, {3, 1, 1, 2, 1}, true}, tiny);
  add_both("upsampled_odd_padding", {16, 16, {3, 1, 1, 3, 0}, {3, 1, 1, 1, 2}, true}, tiny);
  add_both("upsampled_dilated", {8, 16, {3, 1, 3, 3, 5}, {2, 1, 2, 2, 0}, true}, small);
  add_both("upsampled_1x1", {16, 16, {}, {}, true}, edges);
  add_both("upsampled_strided", {6, 10, {4, 3, 2, 3, 1}, {3, 1, 1, 0, 2}, true}, roomy);
  // On both sides of what Hopper's copy engine can walk.
  add("conv_farthest_steps", write_conv, ConvShape{32, 8, {2, 8, 118, 127, 127}, {2, 1, 125, 0, 127}}, tiny);
  add("conv_stride_9", write_conv, ConvShape{32, 8, {2, 9}}, roomy);
  add("conv_padding_130", write_conv, ConvShape{32, 8, {1, 1, 1, 130, 130}, {}}, tiny);
  // A block takes several tiles.
  add("conv_large_picture", write_conv, ConvShape{32, 8, {2, 1, 1, 1, 0}}, Pictures{{301, 217}});

  add("small_group_norm", write_group_norm, 64, 8, 0.0F, small);
  for (const auto& [columns, groups] : {std::pair(128, 32), {512, 32}, {320, 32}, {21, 3}, {24, 1}, {40, 20}})
    add(text("group_norm_{}_in_{}", columns, groups), write_group_norm, columns, groups, 1.0F, edges);
  add("group_norm_far_from_zero", write_group_norm, 128, 32, 60.0F, roomy);
  add("group_norm_large_picture", write_group_norm, 16, 4, 3.0F, Pictures{{301, 217}});

  add("small_autoencoder", write_autoencoder, 16, 32, 4, small);
  add("autoencoder_64", write_autoencoder, 32, 64, 8, roomy);
  add("autoencoder_512", write_autoencoder, 32, 512, 32, Pictures{{14, 11}, {4, 6}});
}

}  // namespace fuseline::check
