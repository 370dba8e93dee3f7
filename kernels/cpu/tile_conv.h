// A convolution on oneDNN, for one tile of a fixed size. This header does not need oneDNN.
#pragma once

#include <compare>
#include <cstddef>
#include <map>
#include <memory>

namespace fuseline::cpu {

struct TileConvShape {
  struct Axis {
    int outputs = 0;  // Pixels.
    int size = 1;
    int stride = 1;
    int dilation = 1;

    int inputs() const { return (outputs - 1) * stride + (size - 1) * dilation + 1; }
    auto operator<=>(const Axis&) const = default;
  };

  int in_channels = 0;
  int out_channels = 0;
  Axis across;
  Axis down;

  auto operator<=>(const TileConvShape&) const = default;
};

// out = conv2d(in) + bias with no padding, in strict fp32, on the calling thread. Both are dense, with their
// channels last. Construct and use it inside `Team::for_each`.
class TileConv {
 public:
  // Each of `threads` threads may be in a call at once.
  TileConv(const TileConvShape& shape, int threads);
  ~TileConv();

  // A multiple of a cache line.
  size_t packed_bytes() const;

  // From dense weights[out_channels, in_channels, down, across].
  void pack(const float* weights, std::byte* packed, int thread) const;

  void convolve(const float* in, const std::byte* packed, const float* bias, float* out, int thread) const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

// Layers of one shape share their code.
using TileConvCache = std::map<TileConvShape, std::shared_ptr<const TileConv>>;

}  // namespace fuseline::cpu
