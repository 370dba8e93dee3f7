#include <algorithm>
#include <vector>

#include "kernels/cpu/product.h"
#include "kernels/cpu/strip_matrices.h"
#include "kernels/reference/bytes.h"

namespace fuseline::cpu {
namespace {

class FloatProduct : public Product {
 public:
  FloatProduct(Value in, int64_t in_stride, std::span<const Panel> panels, Setup& setup) : in_(in) {
    size_t bytes = 0;
    for (const Panel& panel : panels) {
      const GemmShape shape{.depth = in.columns,
                            .columns = panel.columns,
                            .in_stride = in_stride,
                            .out_stride = panel.out_stride};
      std::shared_ptr<const Gemm>& gemm = setup.gemms[shape];
      if (!gemm) {
        setup.team.for_each(1, [&](int64_t, int) {
          gemm = std::make_shared<Gemm>(shape, setup.team.threads(), setup.deterministic);
        });
      }
      panels_.push_back({gemm, bytes, std::vector<float>(panel.columns)});
      bytes += gemm->packed_bytes();
      setup.weight_bytes += panel.columns * int64_t{sizeof(float)};
    }
    weights_ = Buffer(bytes);
    setup.weight_bytes += static_cast<int64_t>(bytes);
  }

  void pack(int64_t panel, View weights, const float* bias, int thread) override {
    Packed& packed = panels_[panel];
    packed.gemm->pack(weights.data, weights_.data() + packed.offset, thread);
    std::copy_n(bias, packed.bias.size(), packed.bias.begin());
  }

  void take_input(const Run& run) override { input_ = run.view(in_); }

  void multiply(const Tile& tile, View out, int thread) const final {
    const Packed& packed = panels_[tile.panel];
    packed.gemm->multiply(input_.row(tile.first_row), weights_.data() + packed.offset, packed.bias.data(),
                          out.data, tile.rows, thread);
  }

 protected:
  struct Packed {
    std::shared_ptr<const Gemm> gemm;
    size_t offset = 0;  // In `weights_`.
    std::vector<float> bias;
  };

  Value in_;
  View input_;  // Of the current batch.
  std::vector<Packed> panels_;
  Buffer weights_;
};

// An 8-bit product's accuracy, with none of its speed.
class RoundedProduct final : public FloatProduct {
 public:
  RoundedProduct(Value in, Quantization how, std::span<const Panel> panels, Setup& setup)
      : FloatProduct(in, in.columns, panels, setup), how_(std::move(how)) {
    setup.stage(in.rows, in.columns * int64_t{sizeof(float)});
  }

  void pack(int64_t panel, View weights, const float* bias, int thread) override {
    std::vector<float> full_bias(bias, bias + panels_[panel].bias.size());
    for (int64_t c = 0; c < std::ssize(full_bias); ++c) {
      const reference::ByteRow row = reference::weight_bytes(how_, {weights.row(c), how_.factors.size()});
      widen(row, weights.row(c));
      full_bias[c] = static_cast<float>(bias[c] + row.bias);
    }
    FloatProduct::pack(panel, weights, full_bias.data(), thread);
  }

  void take_input(const Run& run) override {
    input_ = {reinterpret_cast<float*>(run.staging), in_.columns};
    run.for_each_row(
        in_.rows, [&](int r) { widen(reference::input_bytes(how_, run.view(in_).row(r)), input_.row(r)); });
  }

 private:
  static void widen(const reference::ByteRow& row, float* out) {
    for (size_t c = 0; c < row.bytes.size(); ++c)
      out[c] = row.bytes[c] * row.scales[row.scales.size() == 1 ? 0 : c / kScaleBlock];
  }

  Quantization how_;
};

// For the few rows of a step of generation.
class StepProduct final : public Product {
 public:
  StepProduct(Value in, std::span<const int> widths, Setup& setup) : in_(in), weights_(in.columns, widths) {
    setup.weight_bytes += weights_.bytes();
  }

  void pack(int64_t panel, View weights, const float* bias, int /*thread*/) override {
    weights_.pack(panel, weights, bias);
  }

  void take_input(const Run& run) override { input_ = run.view(in_); }

  void multiply(const Tile& tile, View out, int /*thread*/) const override {
    weights_.multiply(tile.panel, input_.at(tile.first_row, 0), tile.rows, out);
  }

 private:
  Value in_;
  View input_;  // Of the current batch.
  StripMatrices weights_;
};

}  // namespace

std::unique_ptr<Product> make_float_product(const Linear& op, std::span<const Panel> panels, Setup& setup) {
  if (op.quantization) return std::make_unique<RoundedProduct>(op.in, *op.quantization, panels, setup);
  const auto uses_cache = [](const Step& step) { return std::holds_alternative<CachedAttention>(step.op); };
  if (std::ranges::none_of(setup.pass.steps(), uses_cache))
    return std::make_unique<FloatProduct>(op.in, setup.stride(op.in), panels, setup);
  std::vector<int> widths(panels.size());
  std::ranges::transform(panels, widths.begin(), &Panel::columns);
  return std::make_unique<StepProduct>(op.in, widths, setup);
}

}  // namespace fuseline::cpu
