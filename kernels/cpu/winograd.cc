// A 3x3 convolution by Winograd's F(2x2, 3x3): a block of 2x2 results takes 16 products of channels, not 36.
// Each of the 16 is a matrix product with a row a block. In an upsampled picture the two middle pixels under
// a block are equal, so 7 of those products are of zeros, and are left out.
#include <algorithm>
#include <array>
#include <vector>

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/strip_matrices.h"
#include "kernels/cpu/winograd_simd.h"

namespace fuseline::cpu {
namespace {

// One of the four terms along an axis.
struct Term {
  int first, second;  // It takes the pixel `first`, and `sign` times `second`.
  float sign;
  std::array<float, 3> of_weights;
  std::array<float, 2> in_results;
};

constexpr std::array<Term, 4> kTerms{{{0, 2, -1, {1, 0, 0}, {1, 0}},
                                      {1, 2, 1, {0.5F, 0.5F, 0.5F}, {1, 1}},
                                      {2, 1, -1, {0.5F, -0.5F, 0.5F}, {1, -1}},
                                      {1, 3, -1, {0, 0, 1}, {0, -1}}}};

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(const Conv& op, Value out, Setup& setup)
      : op_(op),
        out_(out),
        terms_(op.upsamples && op.across.before % 2 == 1 && op.down.before % 2 == 1
                   ? std::vector{0, 1, 3}
                   : std::vector{0, 1, 2, 3}),
        zeros_(std::max(op.in.columns, out.columns)),
        bias_(op.weights.bias ? op.weights.bias.floats() : zeros_),
        panels_((out.columns + kPanelChannels - 1) / kPanelChannels),
        weights_(op.in.columns, matrix_outputs()) {
    op_.weights = {};
    setup.weight_bytes += weights_.bytes();
    setup.team.for_each(panels_, [&](int64_t panel, int /*thread*/) { pack(op.weights.matrix, panel); });
    op.weights.matrix.release_pages();
    op.weights.bias.release_pages();
    setup.reserve_scratch(4 * (plane(op.in.columns) + plane(kPanelChannels)) + out.columns);
  }

  void run(const Run& run, View out) override {
    // Few blocks are cut finer, so that every thread has some.
    const int most =
        std::clamp(run.shape.rows(out_.rows) / (4 * 6 * run.team.threads()), 4, kMostBlocks / 6) * 6;
    strips_.clear();
    for (int s = 0; s < run.shape.sequences; ++s) {
      const PictureSize size = run.shape.picture(out_.rows, s);
      const int blocks = (size.width + 1) / 2 * ((size.height + 1) / 2);
      for (int first = 0; first < blocks; first += most)
        strips_.push_back({s, first, std::min(most, blocks - first)});
    }
    run.team.for_each(std::ssize(strips_),
                      [&](int64_t task, int thread) { convolve(run, strips_[task], out, thread); });
  }

 private:
  static constexpr int kMostBlocks = 96;
  static constexpr int kPanelChannels = 128;

  struct Strip {
    int sequence, first, blocks;  // Blocks are counted line after line.
  };
  struct Block {
    std::array<FourRows, 4> in;                // By line and column. Padding points at zeros.
    std::array<std::array<float*, 2>, 2> out;  // A pixel past the edge points at a spare row.
  };

  // The floats of one term of a strip. The spare line keeps the four terms in different cache sets.
  static int64_t plane(int64_t channels) { return kMostBlocks * channels + kMostLanes; }

  int channels(int64_t panel) const {
    return static_cast<int>(std::min<int64_t>(kPanelChannels, out_.columns - panel * kPanelChannels));
  }

  // The matrices lie in the order of use: by line, panel and column.
  std::vector<int> matrix_outputs() const {
    std::vector<int> outputs;
    for (size_t i = 0; i < terms_.size() * panels_; ++i)
      outputs.insert(outputs.end(), terms_.size(), channels(static_cast<int64_t>(i % panels_)));
    return outputs;
  }

  void pack(const Tensor& matrix, int64_t panel) {
    std::vector<float> kernels(channels(panel) * matrix.columns);
    for (int c = 0; c < channels(panel); ++c)
      matrix.read_row(panel * kPanelChannels + c, &kernels[c * matrix.columns]);
    std::vector<float> dense(kernels.size() / 9);
    for (size_t line = 0; line < terms_.size(); ++line) {
      for (size_t column = 0; column < terms_.size(); ++column) {
        std::ranges::fill(dense, 0);
        for (size_t at = 0; at < 9; ++at) {
          const float share =
              kTerms[terms_[line]].of_weights[at / 3] * kTerms[terms_[column]].of_weights[at % 3];
          for (size_t i = 0; share != 0 && i < dense.size(); ++i) dense[i] += share * kernels[9 * i + at];
        }
        weights_.pack((line * panels_ + panel) * terms_.size() + column, {dense.data(), op_.in.columns},
                      zeros_.data());
      }
    }
  }

  // It also starts the block's results, with the bias and the residual.
  Block start(const Run& run, int sequence, int index, View out, float* spare) const {
    const PictureSize from = run.shape.picture(op_.in.rows, sequence);
    const PictureSize size = run.shape.picture(out_.rows, sequence);
    const View in = run.view(op_.in).at(run.first_row(op_.in.rows, sequence), 0);
    const int64_t first_row = run.first_row(out_.rows, sequence);
    const int64_t left = 2 * (index % ((size.width + 1) / 2));
    const int64_t top = 2 * (index / ((size.width + 1) / 2));
    const int shift = op_.upsamples ? 1 : 0;
    Block block{};
    for (int at = 0; at < 16; ++at) {
      const int64_t y = (top + at / 4 - op_.down.before) >> shift;
      const int64_t x = (left + at % 4 - op_.across.before) >> shift;
      const bool inside = y >= 0 && x >= 0 && y < from.height && x < from.width;
      block.in[at / 4][at % 4] = inside ? in.row(y * from.width + x) : zeros_.data();
    }
    for (int at = 0; at < 4; ++at) {
      const int64_t y = top + at / 2;
      const int64_t x = left + at % 2;
      const bool inside = y < size.height && x < size.width;
      const int64_t row = first_row + y * size.width + x;
      float* pixel = block.out[at / 2][at % 2] = inside ? out.row(row) : spare;
      std::copy_n(bias_.data(), out_.columns, pixel);
      if (inside && op_.residual) add_row(pixel, run.view(op_.residual).row(row), out_.columns);
    }
    return block;
  }

  // A line of terms at a time, so that they stay cached from their sums to their products and back.
  void convolve(const Run& run, const Strip& strip, View out, int thread) const {
    const int inputs = op_.in.columns;
    const View spread{run.scratch.row(thread), plane(inputs)};
    const View products{spread.row(4), plane(kPanelChannels)};
    std::array<Block, kMostBlocks> blocks;
    for (int b = 0; b < strip.blocks; ++b)
      blocks[b] = start(run, strip.sequence, strip.first + b, out, products.row(4));
    for (size_t matrix = 0; const int line : terms_) {
      const Term& term = kTerms[line];
      for (int64_t b = 0; b < strip.blocks; ++b)
        spread_line(spread.at(0, b * inputs), blocks[b].in[term.first], blocks[b].in[term.second], term.sign,
                    inputs);
      for (int64_t panel = 0; panel < panels_; ++panel) {
        for (const int j : terms_)
          weights_.multiply(matrix++, {spread.row(j), inputs}, strip.blocks,
                            {products.row(j), kPanelChannels});
        for (int64_t b = 0; b < strip.blocks; ++b)
          fold(term, panel, products.at(0, b * kPanelChannels), blocks[b]);
      }
    }
  }

  void fold(const Term& term, int64_t panel, View products, const Block& block) const {
    const int64_t first = panel * kPanelChannels;
    FourRows sums;
    sums.fill(zeros_.data());
    for (const int j : terms_) sums[j] = products.row(j);
    for (int y = 0; y < 2; ++y) {
      const auto [left, right] = block.out[y];
      if (term.in_results[y] != 0)
        fold_line(left + first, right + first, sums, term.in_results[y], channels(panel));
    }
  }

  Conv op_;
  Value out_;
  std::vector<int> terms_;  // Those of kTerms that are not always zero.
  std::vector<float> zeros_;
  std::vector<float> bias_;
  int panels_;
  StripMatrices weights_;
  std::vector<Strip> strips_;  // Of the current batch.
};

}  // namespace

std::unique_ptr<Kernel> make_winograd_kernel(const Conv& op, Value out, Setup& setup) {
  const auto suits = [](const ConvAxis& axis) {
    return axis.size == 3 && axis.stride == 1 && axis.dilation == 1;
  };
  if (!suits(op.across) || !suits(op.down) || op.in.columns % kMostLanes != 0 ||
      out.columns % kMostLanes != 0)
    return nullptr;
  return std::make_unique<WinogradKernel>(op, out, setup);
}

}  // namespace fuseline::cpu
