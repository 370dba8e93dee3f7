// Any convolution. A result is cut into tiles of pixels by a panel of channels. A thread copies the pixels
// under its tile, which pads and upsamples them, and so oneDNN sees one shape whatever the picture: its code
// is generated and its weights are packed once, at load.
#include <algorithm>
#include <vector>

#include "kernels/cpu/kernel.h"

namespace fuseline::cpu {
namespace {

class ConvKernel final : public Kernel {
 public:
  ConvKernel(const Conv& op, Value out, Setup& setup)
      : op_(op),
        rows_(out.rows),
        shape_{.in_channels = op.in.columns,
               .across = {kTileWidth, op.across.size, op.across.stride, op.across.dilation},
               .down = {kTileHeight, op.down.size, op.down.stride, op.down.dilation}},
        patch_floats_(whole_lines(int64_t{op.in.columns} * shape_.across.inputs() * shape_.down.inputs())),
        bias_(op.weights.bias ? op.weights.bias.floats() : std::vector<float>(out.columns)) {
    op_.weights = {};
    plan_panels(out.columns, setup);
    pack(op.weights, setup);
    setup.reserve_scratch(patch_floats_ + int64_t{kTileWidth} * kTileHeight * panels_.front().channels);
  }

  void run(const Run& run, View out) override {
    tiles_.clear();
    for (int s = 0; s < run.shape.sequences; ++s) {
      const PictureSize size = run.shape.picture(rows_, s);
      for (int top = 0; top < size.height; top += kTileHeight) {
        for (int left = 0; left < size.width; left += kTileWidth) tiles_.push_back({s, left, top});
      }
    }
    // Panel after panel, so that the threads share one's weights in the last cache.
    run.team.for_each(std::ssize(tiles_) * std::ssize(panels_), [&](int64_t task, int thread) {
      const Corner& tile = tiles_[task % tiles_.size()];
      const Channels& panel = panels_[task / tiles_.size()];
      float* patch = run.scratch.row(thread);
      float* sums = patch + patch_floats_;
      gather(run, tile, patch);
      panel.code->convolve(patch, weights_.data() + panel.offset, &bias_[panel.first], sums, thread);
      store(run, tile, panel, {sums, panel.channels}, out);
    });
  }

 private:
  static constexpr int kTileWidth = 16;
  static constexpr int kTileHeight = 16;
  static constexpr int kPanelChannels = 128;

  struct Corner {
    int sequence, left, top;
  };
  struct Channels {
    int first, channels;
    std::shared_ptr<const TileConv> code;
    size_t offset;  // In `weights_`.
  };

  void plan_panels(int channels, Setup& setup) {
    size_t bytes = 0;
    for (int first = 0; first < channels; first += kPanelChannels) {
      TileConvShape shape = shape_;
      shape.out_channels = std::min(kPanelChannels, channels - first);
      std::shared_ptr<const TileConv>& code = setup.convs[shape];
      if (!code)
        setup.team.for_each(
            1, [&](int64_t, int) { code = std::make_shared<TileConv>(shape, setup.team.threads()); });
      panels_.push_back({first, shape.out_channels, code, bytes});
      bytes += code->packed_bytes();
    }
    weights_ = Buffer(bytes);
    setup.weight_bytes += static_cast<int64_t>(bytes + bias_.size() * sizeof(float));
  }

  void pack(const LinearWeights& weights, const Setup& setup) {
    const int64_t depth = weights.matrix.columns;
    setup.team.for_each(std::ssize(panels_), [&](int64_t task, int thread) {
      const Channels& panel = panels_[task];
      const Buffer dense(panel.channels * depth * sizeof(float));
      for (int c = 0; c < panel.channels; ++c)
        weights.matrix.read_row(panel.first + c, dense.floats() + c * depth);
      panel.code->pack(dense.floats(), weights_.data() + panel.offset, thread);
    });
    weights.matrix.release_pages();
    weights.bias.release_pages();
  }

  void gather(const Run& run, const Corner& tile, float* patch) const {
    const PictureSize size = run.shape.picture(op_.in.rows, tile.sequence);
    const View in = run.view(op_.in).at(run.first_row(op_.in.rows, tile.sequence), 0);
    const int shift = op_.upsamples ? 1 : 0;
    const int64_t left = int64_t{tile.left} * op_.across.stride - op_.across.before;
    const int64_t top = int64_t{tile.top} * op_.down.stride - op_.down.before;
    for (int64_t y = top; y < top + shape_.down.inputs(); ++y) {
      for (int64_t x = left; x < left + shape_.across.inputs(); ++x) {
        const bool inside = y >= 0 && x >= 0 && (y >> shift) < size.height && (x >> shift) < size.width;
        patch = inside ? std::copy_n(in.row((y >> shift) * size.width + (x >> shift)), op_.in.columns, patch)
                       : std::fill_n(patch, op_.in.columns, 0.0F);
      }
    }
  }

  void store(const Run& run, const Corner& tile, const Channels& panel, View sums, View out) const {
    const PictureSize size = run.shape.picture(rows_, tile.sequence);
    const View residual = run.view(op_.residual);
    for (int64_t y = 0; y < std::min(kTileHeight, size.height - tile.top); ++y) {
      const int64_t first = run.first_row(rows_, tile.sequence) + (tile.top + y) * size.width + tile.left;
      for (int x = 0; x < std::min(kTileWidth, size.width - tile.left); ++x) {
        float* pixel = sums.row(y * kTileWidth + x);
        if (residual) add_row(pixel, residual.row(first + x) + panel.first, panel.channels);
        std::copy_n(pixel, panel.channels, out.row(first + x) + panel.first);
      }
    }
  }

  Conv op_;
  Rows rows_;  // Of the result.
  TileConvShape shape_;
  int64_t patch_floats_;
  std::vector<float> bias_;
  std::vector<Channels> panels_;
  Buffer weights_;
  std::vector<Corner> tiles_;  // Of the current batch.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Conv& op, Value out, Setup& setup) {
  if (auto faster = make_winograd_kernel(op, out, setup)) return faster;
  return std::make_unique<ConvKernel>(op, out, setup);
}

}  // namespace fuseline::cpu
