// Ops on pictures. A picture is a sequence with a row a pixel, line after line, and a column a channel. The
// pictures of a batch may differ in size, so such a pass has no fixed shapes: its weights are packed and its
// memory is planned once, for the capacity, and its launches are worked out for each batch.
#pragma once

#include <string_view>

#include "kernels/include/linear.h"
#include "kernels/include/value.h"

namespace fuseline {

// How a convolution's kernel moves along one axis.
struct ConvAxis {
  int size = 1;
  int stride = 1;
  int dilation = 1;
  int before = 0;  // Pixels of zeros to the left, or above.
  int after = 0;

  int span() const { return dilation * (size - 1) + 1; }
};

// Three taps, padded so that a picture keeps its size.
constexpr ConvAxis kSameSize{.size = 3, .before = 1, .after = 1};

// out = conv2d(in) + bias + residual, as PyTorch has it. Sums are kept in fp32. A result of another size than
// `in` has `Rows` of its own, which `Linear`, `Norm` and `Attention` take too.
struct Conv {
  std::string_view name = "conv";  // Labels its timings; a literal.
  Value in;
  LinearWeights weights;  // The matrix is [outputs, inputs * down.size * across.size], as PyTorch stores it.
  ConvAxis across;
  ConvAxis down;
  bool upsamples = false;  // Each pixel of `in` stands for 2 by 2, before the padding.
  Value residual;          // Optional; the shape of the result.
};

// out = activation((in - mean) / sqrt(variance + epsilon) * gain + bias). The mean and the biased variance
// are those of a group of neighbouring columns over all rows of one sequence.
struct GroupNorm {
  Value in;
  int groups = 0;
  NormWeights weights;                        // Of kind kLayer.
  Activation activation = Activation::kNone;  // Or kSilu.
};

// The size of the pictures with one kind of `Rows`, from that of an earlier kind.
struct PixelGrid {
  // n pixels become (factor * n + extra) / stride, rounded down.
  struct Axis {
    int factor = 1;
    int extra = 0;
    int stride = 1;

    int64_t operator()(int64_t pixels) const { return (factor * pixels + extra) / stride; }
    bool operator==(const Axis&) const = default;
  };

  Rows from = Rows::kTokens;
  Axis across;
  Axis down;

  bool operator==(const PixelGrid&) const = default;
};

}  // namespace fuseline
