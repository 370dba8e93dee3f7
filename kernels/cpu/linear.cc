// The result is cut into tiles of rows by a panel of columns. A thread multiplies a tile, and finishes it
// while it is still in that core's cache.
#include <algorithm>
#include <vector>

#include "kernels/cpu/kernel.h"

namespace fuseline::cpu {
namespace {

// oneDNN packs weights in blocks of 64 columns. Wide panels read the input less often, but a batch of one
// short text still needs a panel for every thread.
int panel_width(int columns, int threads) { return 64 * std::clamp(columns / 64 / threads, 1, 3); }

// Rows of several matrices, counted as if they were stacked.
void read_stacked_row(const std::vector<LinearWeights>& parts, int64_t row, float* out) {
  for (const LinearWeights& part : parts) {
    if (row < part.matrix.rows) {
      part.matrix.read_row(row, out);
      return;
    }
    row -= part.matrix.rows;
  }
}

class LinearKernel final : public Kernel {
 public:
  LinearKernel(const Linear& op, Value out, Setup& setup)
      : in_(op.in),
        residual_(op.residual),
        activation_(op.activation),
        bias_(out.columns),
        positions_(setup.copy(op.positions)),
        period_(op.positions.rows),
        norm_(op.norm, setup) {
    plan_panels(out.columns, setup);
    pack(op.weights, setup);
    tile_starts_.reserve(setup.capacity.tokens / kShortestTile + 2);
  }

  void run(const Run& run, View out) override {
    plan_tiles(run.shape.rows(in_.rows), run.team.threads());
    const View in = run.view(in_);
    const View residual = run.view(residual_);
    const View positions{positions_.floats(), out.stride};
    const int64_t panels = std::ssize(panels_);
    run.team.for_each((std::ssize(tile_starts_) - 1) * panels, [&](int64_t task, int thread) {
      const Panel& panel = panels_[task % panels];
      const int first = tile_starts_[task / panels];
      const int end = tile_starts_[task / panels + 1];
      panel.gemm->multiply(in.row(first), weights_.data() + panel.offset, &bias_[panel.first],
                           out.row(first) + panel.first, end - first, thread);
      for (int r = first; r < end; ++r) {
        float* x = out.row(r) + panel.first;
        activate_row(x, panel.columns, activation_);
        if (residual) add_row(x, residual.row(r) + panel.first, panel.columns);
        if (positions) add_row(x, positions.row(r % period_) + panel.first, panel.columns);
      }
    });
    if (norm_) run.for_each_row(in_.rows, [&](int r) { norm_.apply(out.row(r)); });
  }

 private:
  static constexpr int kShortestTile = 48;

  struct Panel {
    int first = 0;
    int columns = 0;
    size_t offset = 0;  // In `weights_`.
    std::shared_ptr<const Gemm> gemm;
  };

  void plan_panels(int columns, Setup& setup) {
    const int width = panel_width(columns, setup.team.threads());
    size_t bytes = 0;
    for (int first = 0; first < columns; first += width) {
      const GemmShape shape{.depth = in_.columns,
                            .columns = std::min(width, columns - first),
                            .in_stride = setup.stride(in_),
                            .out_stride = columns};
      std::shared_ptr<const Gemm>& gemm = setup.gemms[shape];
      if (!gemm) {
        setup.team.for_each(1, [&](int64_t, int) {
          gemm = std::make_shared<Gemm>(shape, setup.team.threads(), setup.deterministic);
        });
      }
      panels_.push_back({first, shape.columns, bytes, gemm});
      bytes += gemm->packed_bytes();
    }
    weights_ = Buffer(bytes);
    setup.weight_bytes += static_cast<int64_t>(bytes + bias_.size() * sizeof(float));
  }

  void pack(const std::vector<LinearWeights>& parts, const Setup& setup) {
    const int64_t panel_floats = int64_t{panels_.front().columns} * in_.columns;
    const Buffer staging(setup.team.threads() * panel_floats * sizeof(float));
    setup.team.for_each(std::ssize(panels_), [&](int64_t task, int thread) {
      const Panel& panel = panels_[task];
      const View dense{staging.floats() + thread * panel_floats, in_.columns};
      for (int c = 0; c < panel.columns; ++c) read_stacked_row(parts, panel.first + c, dense.row(c));
      panel.gemm->pack(dense.data, weights_.data() + panel.offset, thread);
    });
    float* bias = bias_.data();
    for (const LinearWeights& part : parts) {
      if (part.bias) part.bias.read_row(0, bias);
      bias += part.matrix.rows;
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
  std::vector<Panel> panels_;
  Buffer weights_;
  std::vector<float> bias_;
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
