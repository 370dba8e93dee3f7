#include "kernels/cuda/byte_chains.h"

#include <vector>

#include "kernels/cuda/device.h"
#include "kernels/gpu/gemm.h"
#include "kernels/gpu/host/weights.h"

namespace fuseline {
namespace {

using gpu::Matrix;

// Device memory of the chain's height. It lasts as long as the workbench.
class Rig {
 public:
  Rig(Workbench& bench, const ByteChain& chain)
      : bench_(bench), chain_(chain), launch_(gpu::select_gpu(bench.gpu(), chain.kernels).launch) {
    launch_.stream = static_cast<cudaStream_t>(bench.stream());
    launch_.type = bench.type();
    const auto owned = std::make_shared<gpu::DeviceWeights>(launch_.type, launch_.stream);
    bench.keep(owned);
    weights_ = owned.get();
    rows_ = {static_cast<int32_t*>(weights_->upload(&chain.rows, sizeof(int32_t))), chain.rows};
  }

  gpu::DeviceWeights& weights() const { return *weights_; }
  gpu::LiveCount rows() const { return rows_; }
  int columns() const { return static_cast<int>(chain_.in.size() / chain_.rows); }

  Matrix input() const { return {bench_.upload(chain_.in), columns(), columns()}; }
  Matrix halves(int width) const { return {allocate(sizeof(uint16_t) * width), width, width}; }
  gpu::ByteRows bytes(ByteType type) const {
    return {{allocate(columns()), columns(), columns(), 1},
            static_cast<float*>(allocate(sizeof(float))),
            type,
            Scales::kToken};
  }

  // As a pass launches its kernels: chained, and in alternating directions.
  gpu::Launch next() {
    const gpu::Launch launch = launch_;
    launch_.chained = true;
    launch_.backwards = !launch_.backwards;
    return launch;
  }
  gpu::Launch alone() const { return launch_; }

 private:
  void* allocate(size_t row_bytes) const { return weights_->allocate(row_bytes * chain_.rows); }

  Workbench& bench_;
  const ByteChain& chain_;
  gpu::Launch launch_;
  gpu::DeviceWeights* weights_ = nullptr;
  gpu::LiveCount rows_;
};

}  // namespace

void record_byte_product(Workbench& bench, const ByteChain& chain, const Linear& op) {
  Rig rig(bench, chain);
  const Matrix halves = rig.input();
  const Matrix out = rig.halves(static_cast<int>(op.weights[0].matrix.rows));
  Linear product = op;
  if (!chain.fused) product.weights[0].bias = {};

  std::vector<gpu::GemmArgs> sets;
  for (int i = 0; i < chain.sets; ++i) {
    const gpu::PackedLinear packed = rig.weights().linear(product, nullptr, nullptr);
    const gpu::ByteRows in = rig.bytes(op.quantization.value().type);
    gpu::norm(rig.alone(), {.in = halves, .bytes = {in}, .rows = rig.rows()});
    sets.push_back({.in = in.bytes,
                    .weights = packed.weights,
                    .products = packed.products,
                    .bias = packed.bias,
                    .in_bytes = in,
                    .weight_scales = packed.scales,
                    .out = out,
                    .rows = rig.rows(),
                    .likely_rows = chain.rows});
  }

  // The embedding kernel adds one cached row to each of a table's rows, at the speed of memory.
  std::vector<gpu::TokenEntry> each_row(chain.rows);
  for (int row = 0; row < chain.rows; ++row) each_row[row].id = row;
  const gpu::EmbedArgs add_bias = {.tokens = static_cast<gpu::TokenEntry*>(rig.weights().upload(
                                       each_row.data(), std::span(each_row).size_bytes())),
                                   .words = out,
                                   .types = rig.weights().table(op.weights[0].bias),
                                   .out = out,
                                   .rows = rig.rows()};
  bench.record([&] {
    for (const gpu::GemmArgs& args : sets) {
      gpu::gemm(rig.next(), args);
      if (!chain.fused) gpu::embed(rig.next(), add_bias);
    }
  });
}

void record_norm_to_bytes(Workbench& bench, const ByteChain& chain, const NormWeights& norm) {
  Rig rig(bench, chain);
  const Matrix between = rig.halves(rig.columns());
  const gpu::ByteRows out = rig.bytes(ByteType::kInt8);
  const gpu::Quantizer smoothed = {out, rig.weights().constants(std::vector<float>(rig.columns(), 1))};
  std::vector<gpu::NormArgs> kernels;
  for (int i = 0; i < chain.sets; ++i) {
    kernels.push_back({.in = rig.input(), .norm = rig.weights().norm(norm), .rows = rig.rows()});
    if (!chain.fused) {
      kernels.back().out = between;
      kernels.push_back({.in = between, .rows = rig.rows()});
    }
    kernels.back().bytes = chain.fused ? gpu::Quantizer{out} : smoothed;
  }
  bench.record([&] {
    for (const gpu::NormArgs& args : kernels) gpu::norm(rig.next(), args);
  });
}

}  // namespace fuseline
