// An int8 product: one `ByteGemm` call for each group of inputs that share a scale.
#include <algorithm>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/product.h"

namespace fuseline::cpu {
namespace {

constexpr int kMostInputs = 1 << 16;  // A sum of more products of bytes could overflow 32 bits.

int padded(int count) { return (count + kBytePadding - 1) / kBytePadding * kBytePadding; }

class ByteProduct final : public Product {
 public:
  ByteProduct(Value in, Quantization how, std::span<const Panel> panels, Setup& setup)
      : in_(in), how_(std::move(how)) {
    const int depth = how_.scales == Scales::kBlock ? kScaleBlock : padded(in.columns);
    input_ = {.held = held_here(), .groups = (in.columns + depth - 1) / depth, .depth = depth};
    setup.stage(in.rows, input_.stride(), ByteGemm::kSpareRows);
    size_t bytes = 0;
    for (const Panel& panel : panels) {
      const int columns = padded(panel.columns);
      const GemmShape shape{
          .depth = depth, .columns = columns, .in_stride = input_.stride(), .out_stride = columns};
      std::shared_ptr<const ByteGemm>& gemm = setup.byte_gemms[shape];
      if (!gemm)
        setup.team.for_each(
            1, [&](int64_t, int) { gemm = make_byte_gemm(input_.held, shape, setup.team.threads()); });
      panels_.push_back({.gemm = gemm,
                         .offset = bytes,
                         .columns = panel.columns,
                         .surpluses = std::vector<int32_t>(int64_t{input_.groups} * columns),
                         .scales = std::vector<float>(columns),
                         .bias = std::vector<float>(columns)});
      bytes += input_.groups * gemm->packed_bytes();
      setup.weight_bytes += int64_t{sizeof(float)} * (input_.groups + 2) * columns;
      setup.scratch_floats =
          std::max(setup.scratch_floats, panel.scratch_taken + int64_t{Gemm::kTallest} * columns);
    }
    weights_ = Buffer(bytes);
    setup.weight_bytes += static_cast<int64_t>(bytes + 2 * sizeof(float) * in.columns);
  }

  void pack(int64_t panel, View weights, const float* bias, int thread) override {
    Packed& packed = panels_[panel];
    const int64_t columns = padded(packed.columns);
    const size_t depth = input_.depth;
    std::vector<int8_t> row(input_.groups * depth);
    std::vector<std::vector<int8_t>> groups(input_.groups, std::vector<int8_t>(columns * depth));
    for (int64_t c = 0; c < packed.columns; ++c) {
      const QuantizedOutput output = quantize_weights(how_, {weights.row(c), how_.factors.size()},
                                                      reinterpret_cast<uint8_t*>(row.data()));
      packed.scales[c] = output.scale;
      packed.bias[c] = static_cast<float>(bias[c] + output.bias);
      for (int group = 0; group < input_.groups; ++group) {
        const std::span part(&row[group * depth], depth);
        std::ranges::copy(part, &groups[group][c * depth]);
        packed.surpluses[group * columns + c] = packed.gemm->surplus(part);
      }
    }
    for (int group = 0; group < input_.groups; ++group)
      packed.gemm->pack(groups[group].data(), weights_of(packed, group), thread);
  }

  void take_input(const Run& run) override {
    input_.data = run.staging;
    scratch_ = run.scratch;
    run.for_each_row(in_.rows, [&](int r) { quantize_row(input_.from(r), run.view(in_).row(r), how_); });
  }

  void multiply(const Tile& tile, View out, int thread) const override {
    const Packed& packed = panels_[tile.panel];
    const ByteRows in = input_.from(tile.first_row);
    const ColumnTerms terms{packed.columns, padded(packed.columns), packed.surpluses.data(),
                            packed.scales.data(), packed.bias.data()};
    // The end of the thread's scratch, since `out` may be its start.
    auto* sums =
        reinterpret_cast<int32_t*>(scratch_.row(thread + 1)) - int64_t{Gemm::kTallest} * terms.padded;
    for (int group = 0; group < in.groups; ++group) {
      packed.gemm->multiply(in.data + group * in.group_bytes(), weights_of(packed, group), sums, tile.rows,
                            thread);
      add_group(out, tile.rows, sums, in, terms, group);
    }
  }

 private:
  struct Packed {
    std::shared_ptr<const ByteGemm> gemm;
    size_t offset = 0;  // In `weights_`.
    int columns = 0;    // This and the rest are its `ColumnTerms`.
    std::vector<int32_t> surpluses;
    std::vector<float> scales, bias;
  };

  std::byte* weights_of(const Packed& packed, int group) const {
    return weights_.data() + packed.offset + group * packed.gemm->packed_bytes();
  }

  Value in_;
  Quantization how_;
  std::vector<Packed> panels_;
  Buffer weights_;
  ByteRows input_;  // Its data is the current batch's, as is the scratch.
  View scratch_;
};

}  // namespace

std::unique_ptr<Product> make_int8_product(const Linear& op, const Quantization& how,
                                           std::span<const Panel> panels, Setup& setup) {
  if (op.in.columns > kMostInputs) {
    fail(Code::kUnsupported, "{}: an int8 product may have at most {} inputs, not {}", op.name, kMostInputs,
         op.in.columns);
  }
  return std::make_unique<ByteProduct>(op.in, how, panels, setup);
}

}  // namespace fuseline::cpu
