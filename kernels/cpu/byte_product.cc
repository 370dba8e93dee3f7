// An int8 product: on oneDNN where that is exact, and on a kernel of our own elsewhere.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/byte_simd.h"
#include "kernels/cpu/product.h"

namespace fuseline::cpu {
namespace {

constexpr int kMostInputs = 1 << 16;  // A sum of more products of bytes could overflow 32 bits.

int padded(int count) { return (count + kBytePadding - 1) / kBytePadding * kBytePadding; }

// All but the multiplication, and the layout of the weights that goes with it.
class ByteProduct : public Product {
 public:
  void pack(int64_t panel, View weights, const float* bias, int thread) final {
    Packed& packed = panels_[panel];
    const size_t inputs = how_.factors.size();
    std::vector<int8_t> bytes(size_t{1} * packed.padded * full_depth());
    for (int64_t c = 0; c < packed.columns; ++c) {
      int8_t* row = &bytes[c * full_depth()];
      const QuantizedOutput output =
          quantize_weights(how_, {weights.row(c), inputs}, reinterpret_cast<uint8_t*>(row));
      packed.scales[c] = output.scale;
      packed.bias[c] = static_cast<float>(bias[c] + output.bias);
      for (int64_t group = 0; group < input_.groups; ++group)
        packed.surpluses[group * packed.padded + c] =
            surplus({row + group * input_.depth, row + (group + 1) * input_.depth});
    }
    arrange(panel, bytes, thread);
  }

  void take_input(const Run& run) final {
    input_.data = run.staging;
    run.for_each_row(in_.rows, [&](int r) { quantize_row(input_.from(r), run.view(in_).row(r), how_); });
  }

 protected:
  struct Packed {
    int columns = 0;
    int padded = 0;
    size_t offset = 0;  // In `weights_`.
    std::vector<int32_t> surpluses;
    std::vector<float> scales, bias;

    ColumnTerms terms() const { return {columns, padded, surpluses.data(), scales.data(), bias.data()}; }
  };

  ByteProduct(Value in, Quantization how, Held held, std::span<const Panel> panels, Setup& setup)
      : in_(in), how_(std::move(how)) {
    const int depth = how_.scales == Scales::kBlock ? kScaleBlock : padded(in.columns);
    input_ = {.held = held, .groups = (in.columns + depth - 1) / depth, .depth = depth};
    setup.stage(in.rows, input_.stride(), ByteGemm::kSpareRows);
    for (const Panel& panel : panels) {
      const int columns = padded(panel.columns);
      panels_.push_back({.columns = panel.columns,
                         .padded = columns,
                         .surpluses = std::vector<int32_t>(size_t{1} * input_.groups * columns),
                         .scales = std::vector<float>(columns),
                         .bias = std::vector<float>(columns)});
      setup.weight_bytes += int64_t{sizeof(float)} * (input_.groups + 2) * columns;
    }
    setup.weight_bytes += int64_t{sizeof(float)} * 2 * in.columns;
  }

  // Gives each panel bytes_of(panel) of `weights_`.
  template <typename BytesOf>
  void allocate(Setup& setup, const BytesOf& bytes_of) {
    size_t bytes = 0;
    for (Packed& packed : panels_) packed.offset = std::exchange(bytes, bytes + bytes_of(packed));
    weights_ = Buffer(bytes);
    setup.weight_bytes += static_cast<int64_t>(bytes);
  }

  // Of one output's weights in one group. See byte_simd.h.
  virtual int32_t surplus(std::span<const int8_t> weights) const = 0;
  // Fills a panel's part of `weights_` from bytes[padded columns, full_depth()].
  virtual void arrange(int64_t panel, const std::vector<int8_t>& bytes, int thread) = 0;

  int64_t full_depth() const { return int64_t{input_.groups} * input_.depth; }
  std::byte* weights_of(int64_t panel) const { return weights_.data() + panels_[panel].offset; }

  ByteRows input_;  // Its data is the current batch's.
  std::vector<Packed> panels_;

 private:
  Value in_;
  Quantization how_;
  Buffer weights_;
};

// One call to oneDNN for each group.
class LibraryProduct final : public ByteProduct {
 public:
  LibraryProduct(const Linear& op, const Quantization& how, std::span<const Panel> panels, Setup& setup)
      : ByteProduct(op.in, how, Held::kUnsigned, panels, setup) {
    allocate(setup, [&](const Packed& packed) {
      const GemmShape shape{.depth = input_.depth,
                            .columns = packed.padded,
                            .in_stride = input_.stride(),
                            .out_stride = packed.padded};
      std::shared_ptr<const ByteGemm>& gemm = setup.byte_gemms[shape];
      if (!gemm)
        setup.team.for_each(
            1, [&](int64_t, int) { gemm = std::make_shared<ByteGemm>(shape, setup.team.threads()); });
      gemms_.push_back(gemm);
      return input_.groups * gemm->packed_bytes();
    });
  }

  void multiply(const Tile& tile, View out, int thread) const override {
    const ByteRows in = input_.from(tile.first_row);
    const ByteGemm& gemm = *gemms_[tile.panel];
    const size_t group_bytes = gemm.packed_bytes();
    for (int group = 0; group < in.groups; ++group) {
      const int32_t* sums = gemm.multiply(in.data + int64_t{group} * in.depth,
                                          weights_of(tile.panel) + group * group_bytes, tile.rows, thread);
      add_group(out, tile.rows, sums, in, panels_[tile.panel].terms(), group);
    }
  }

 private:
  int32_t surplus(std::span<const int8_t> weights) const override {
    return 128 * std::accumulate(weights.begin(), weights.end(), 0);
  }

  void arrange(int64_t panel, const std::vector<int8_t>& bytes, int thread) override {
    const int64_t columns = panels_[panel].padded;
    std::vector<int8_t> dense(columns * input_.depth);
    for (int64_t group = 0; group < input_.groups; ++group) {
      for (int64_t c = 0; c < columns; ++c)
        std::copy_n(&bytes[c * full_depth() + group * input_.depth], input_.depth, &dense[c * input_.depth]);
      gemms_[panel]->pack(dense.data(), weights_of(panel) + group * gemms_[panel]->packed_bytes(), thread);
    }
  }

  std::vector<std::shared_ptr<const ByteGemm>> gemms_;  // One a panel.
};

class WideProduct final : public ByteProduct {
 public:
  WideProduct(const Linear& op, const Quantization& how, std::span<const Panel> panels, Setup& setup)
      : ByteProduct(op.in, how, Held::kWide, panels, setup) {
    allocate(setup, [&](const Packed& packed) { return packed.padded * full_depth(); });
  }

  void multiply(const Tile& tile, View out, int /*thread*/) const override {
    multiply_wide(out, tile.rows, input_.from(tile.first_row),
                  reinterpret_cast<const int8_t*>(weights_of(tile.panel)), panels_[tile.panel].terms());
  }

 private:
  int32_t surplus(std::span<const int8_t> w) const override {
    int32_t sum = 0;
    for (size_t i = 0; i < w.size(); i += 4) sum += w[i] * w[i + 2] + w[i + 1] * w[i + 3];
    return sum;
  }

  void arrange(int64_t panel, const std::vector<int8_t>& bytes, int /*thread*/) override {
    const int strip = strip_columns();
    std::byte* next = weights_of(panel);
    for (int first = 0; first < panels_[panel].padded; first += strip) {
      for (int64_t pair = 0; pair < full_depth(); pair += 2) {
        for (int c = first; c < first + strip; ++c, next += 2)
          std::memcpy(next, &bytes[c * full_depth() + pair], 2);
      }
    }
  }
};

}  // namespace

std::unique_ptr<Product> make_int8_product(const Linear& op, const Quantization& how,
                                           std::span<const Panel> panels, Setup& setup) {
  if (op.in.columns > kMostInputs) {
    fail(Code::kUnsupported, "{}: an int8 product may have at most {} inputs, not {}", op.name, kMostInputs,
         op.in.columns);
  }
  if (byte_gemm_is_exact()) return std::make_unique<LibraryProduct>(op, how, panels, setup);
  return std::make_unique<WideProduct>(op, how, panels, setup);
}

}  // namespace fuseline::cpu
