// The workloads that tune an autoencoder's convolutions.
#include <algorithm>

#include "base/status.h"
#include "kernels/tuning/tuner.h"

namespace fuseline::tuning {
namespace {

// Beyond it a convolution has so many tiles that only its channels matter, which the cost rule knows.
constexpr int kMostPixels = 1 << 16;
constexpr double kWeight = 0.25;

// Only the shape of the weights is read.
Value convolve(Pass& pass, Conv op, int outputs) {
  const int64_t columns = int64_t{op.in.columns} * op.across.size * op.down.size;
  op.weights = {Tensor::from(std::vector<float>(outputs * columns), outputs, columns)};
  return pass.conv(std::move(op));
}

// Between a picture's colours and colours again, so that little crosses the bus.
Pass alone(Conv op, int outputs) {
  constexpr int kColours = 3;
  Pass pass;
  const Value colours = pass.input({.columns = kColours});
  op.in = convolve(pass, {.in = colours, .across = kSameSize, .down = kSameSize}, op.in.columns);
  if (op.residual) {
    op.residual = convolve(
        pass, {.in = colours, .across = op.across, .down = op.down, .upsamples = op.upsamples}, outputs);
  }
  const Value result = convolve(pass, op, outputs);
  pass.output(convolve(pass, {.in = result, .across = kSameSize, .down = kSameSize}, kColours));
  return pass;
}

}  // namespace

void add_convolutions(const Workload& autoencoder, std::vector<Workload>& workloads) {
  constexpr int kFewestChannels = 32;  // The ends of the other workloads stand for narrower layers.
  for (const Step& step : autoencoder.pass.steps()) {
    const auto* op = std::get_if<Conv>(&step.op);
    if (op == nullptr || std::min(op->in.columns, step.out.columns) < kFewestChannels) continue;
    const std::string name =
        text("conv {}x{} {}to{}{}{}{}", op->across.size, op->down.size, op->in.columns, step.out.columns,
             op->across.stride > 1 ? text(" stride {}", op->across.stride) : "",
             op->upsamples ? " upsampled" : "", op->residual ? " residual" : "");
    if (std::ranges::count(workloads, name, &Workload::name) == 0)
      workloads.push_back({name, alone(*op, step.out.columns), autoencoder.precision, kMostPixels, kWeight});
  }
}

}  // namespace fuseline::tuning
