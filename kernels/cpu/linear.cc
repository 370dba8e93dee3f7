// The result is cut into tiles of rows by a panel of columns. A thread multiplies a tile, and finishes it
// while it is still in that core's cache.
#include <algorithm>
#include <optional>
#include <vector>

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/product.h"
#include "kernels/cpu/rotary.h"

namespace fuseline::cpu {
namespace {

// oneDNN packs weights in blocks of 64 columns. Wide panels read the input less often, but a batch of one
// short text still needs a panel for every thread.
int panel_width(const Linear& op, int columns, int threads) {
  const int width = 64 * std::clamp(columns / 64 / threads, 1, 3);
  if (!op.rotary) return width;
  const int head = op.rotary.head_size();  // A head is finished in one piece.
  return head * std::max(width / head, 1);
}

// A row of one of an op's matrices.
struct WeightRow {
  size_t part = 0;
  int64_t row = 0;
};

class LinearKernel final : public Kernel {
 public:
  LinearKernel(const Linear& op, Value out, Setup& setup)
      : in_(op.in),
        residual_(op.residual),
        activation_(op.activation),
        gated_(op.gated),
        positions_(setup.copy(op.positions)),
        period_(op.positions.rows),
        norm_(op.norm, setup) {
    if (op.rotary) rotary_.emplace(op, setup);
    plan_panels(op, out.columns * (gated_ ? 2 : 1), setup);
    product_ = op.quantization && op.quantization->type == ByteType::kInt8
                   ? make_int8_product(op, *op.quantization, panels_, setup)
                   : make_float_product(op, panels_, setup);
    pack(op.weights, setup);
    tile_starts_.reserve(setup.capacity.tokens / kShortestTile + 2);
  }

  void run(const Run& run, View out) override {
    plan_tiles(run.shape.rows(in_.rows), run.team.threads());
    product_->take_input(run);
    const View residual = run.view(residual_);
    const View positions{positions_.floats(), out.stride};
    const int64_t panels = std::ssize(panels_);
    run.team.for_each((std::ssize(tile_starts_) - 1) * panels, [&](int64_t task, int thread) {
      const Panel& panel = panels_[task % panels];
      const int first = tile_starts_[task / panels];
      const int end = tile_starts_[task / panels + 1];
      const View sums = gated_ ? View{run.scratch.row(thread), panel.columns} : out.at(first, panel.first);
      product_->multiply({.panel = task % panels, .first_row = first, .rows = end - first}, sums, thread);
      for (int r = first; r < end; ++r) {
        float* x = sums.row(r - first);
        if (gated_) {
          gate_row(out.row(r) + panel.first / 2, x, x + panel.columns / 2, panel.columns / 2, activation_);
          continue;
        }
        if (rotary_) rotary_->apply(out.row(r), panel.first, panel.columns, run.places[r]);
        activate_row(x, panel.columns, activation_);
        if (residual) add_row(x, residual.row(r) + panel.first, panel.columns);
        if (positions) add_row(x, positions.row(r % period_) + panel.first, panel.columns);
      }
    });
    if (norm_) run.for_each_row(in_.rows, [&](int r) { norm_.apply(out.row(r), out.row(r)); });
  }

 private:
  static constexpr int kShortestTile = 48;

  // With a gate the product has two columns for each of the result's: a panel holds some gates and then
  // their values, and its sums go to the scratch.
  void plan_panels(const Linear& op, int columns, Setup& setup) {
    const int width = panel_width(op, columns, setup.team.threads());
    const int64_t scratch = gated_ ? Gemm::kTallest * width : 0;
    setup.scratch_floats = std::max(setup.scratch_floats, scratch);
    for (int first = 0; first < columns; first += width) {
      const int count = std::min(width, columns - first);
      panels_.push_back({.first = first,
                         .columns = count,
                         .out_stride = gated_ ? count : columns,
                         .scratch_taken = scratch});
    }
  }

  WeightRow source(const std::vector<LinearWeights>& parts, const Panel& panel, int column) const {
    if (gated_) {
      const int half = panel.columns / 2;
      return {column < half ? 0U : 1U, panel.first / 2 + column % half};
    }
    WeightRow at{.row = panel.first + column};
    while (at.row >= parts[at.part].matrix.rows) at.row -= parts[at.part++].matrix.rows;
    return at;
  }

  void pack(const std::vector<LinearWeights>& parts, const Setup& setup) {
    std::vector<std::vector<float>> biases;
    biases.reserve(parts.size());
    for (const LinearWeights& part : parts) biases.push_back(part.bias.floats());
    const int64_t panel_floats = int64_t{panels_.front().columns} * in_.columns;
    const Buffer staging(setup.team.threads() * panel_floats * sizeof(float));
    setup.team.for_each(std::ssize(panels_), [&](int64_t task, int thread) {
      const Panel& panel = panels_[task];
      const View dense{staging.floats() + thread * panel_floats, in_.columns};
      std::vector<float> bias(panel.columns);
      for (int c = 0; c < panel.columns; ++c) {
        const auto [part, row] = source(parts, panel, c);
        parts[part].matrix.read_row(row, dense.row(c));
        if (parts[part].bias) bias[c] = biases[part][row];
      }
      product_->pack(task, dense, bias.data(), thread);
    });
    for (const LinearWeights& part : parts) {
      part.matrix.release_pages();
      part.bias.release_pages();
    }
  }

  // Tall tiles first, for speed, and short ones last, so that the threads finish together.
  void plan_tiles(int rows, int threads) {
    tile_starts_.assign(1, 0);
    for (int first = 0; first < rows;) {
      const int64_t share = (rows - first) * std::ssize(panels_) / threads;
      int height = Gemm::kTallest;
      while (height > kShortestTile && 2 * height > share) height /= 2;
      first = std::min(first + height, rows);
      tile_starts_.push_back(first);
    }
  }

  Value in_;
  Value residual_;
  Activation activation_;
  bool gated_;
  std::optional<RowRotary> rotary_;
  std::vector<Panel> panels_;
  std::unique_ptr<Product> product_;
  Buffer positions_;
  int64_t period_;
  RowNorm norm_;
  std::vector<int> tile_starts_;  // Of the current batch; then its row count.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Linear& op, Value out, Setup& setup) {
  return std::make_unique<LinearKernel>(op, out, setup);
}

}  // namespace fuseline::cpu
