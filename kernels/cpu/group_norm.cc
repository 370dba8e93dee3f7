// Two passes over strips of rows. The first takes each strip's moments while it is cached. They are merged in
// fp64 and in order, so neither the threads nor batch mates change a bit.
#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/cpu/kernel.h"

namespace fuseline::cpu {
namespace {

class GroupNormKernel final : public Kernel {
 public:
  GroupNormKernel(const GroupNorm& op, Setup& setup)
      : in_(op.in),
        groups_(op.groups),
        width_(op.in.columns / op.groups),
        epsilon_(op.weights.epsilon),
        activation_(op.activation),
        gains_(op.weights.factors()),
        biases_(op.weights.offsets()) {
    setup.reserve_scratch(2 * int64_t{in_.columns});
    setup.weight_bytes += static_cast<int64_t>(2 * gains_.size() * sizeof(float));
  }

  void run(const Run& run, View out) override {
    strips_.clear();
    for (int s = 0; s < run.shape.sequences; ++s) {
      const int end = run.first_row(in_.rows, s + 1);
      for (int first = run.first_row(in_.rows, s); first < end; first += kStripRows)
        strips_.push_back({s, first, std::min(kStripRows, end - first)});
    }
    const View in = run.view(in_);
    parts_.assign(strips_.size() * groups_, {});
    run.team.for_each(std::ssize(strips_), [&](int64_t task, int thread) {
      measure(in.at(strips_[task].first, 0), strips_[task].rows, run.scratch.row(thread),
              &parts_[task * groups_]);
    });
    wholes_.assign(static_cast<size_t>(run.shape.sequences) * groups_, {});
    for (size_t i = 0; i < parts_.size(); ++i)
      wholes_[strips_[i / groups_].sequence * groups_ + i % groups_].merge(parts_[i]);

    run.team.for_each(std::ssize(strips_), [&](int64_t task, int thread) {
      const Strip& strip = strips_[task];
      float* means = run.scratch.row(thread);
      float* factors = means + in_.columns;
      for (int64_t group = 0; group < groups_; ++group) {
        const Moments& whole = wholes_[strip.sequence * groups_ + group];
        const double scale = 1 / std::sqrt(whole.squares / whole.count + epsilon_);
        for (int64_t c = group * width_; c < (group + 1) * width_; ++c) {
          means[c] = static_cast<float>(whole.mean);
          factors[c] = static_cast<float>(gains_[c] * scale);
        }
      }
      for (int r = strip.first; r < strip.first + strip.rows; ++r)
        rescale_row(out.row(r), in.row(r), in_.columns, {means, factors, biases_.data()}, activation_);
    });
  }

 private:
  static constexpr int kStripRows = 128;

  struct Strip {
    int64_t sequence;
    int first, rows;
  };

  struct Moments {
    double count = 0;
    double mean = 0;
    double squares = 0;  // Of the distances from the mean.

    void merge(const Moments& other) {
      const double distance = other.mean - mean;
      const double share = other.count / (count + other.count);
      squares += other.squares + distance * distance * count * share;
      mean += distance * share;
      count += other.count;
    }
  };

  void measure(View in, int rows, float* scratch, Moments* groups) const {
    float* means = scratch;
    float* squares = scratch + in_.columns;
    column_moments(means, squares, in, rows, in_.columns);
    for (int c = 0; c < in_.columns; ++c)
      groups[c / width_].merge({static_cast<double>(rows), means[c], squares[c]});
  }

  Value in_;
  int64_t groups_;
  int width_;  // Of a group.
  float epsilon_;
  Activation activation_;
  std::vector<float> gains_;
  std::vector<float> biases_;
  std::vector<Strip> strips_;    // Of the current batch, as are the moments.
  std::vector<Moments> parts_;   // [strips, groups]
  std::vector<Moments> wholes_;  // [sequences, groups]
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const GroupNorm& op, Value /*out*/, Setup& setup) {
  return std::make_unique<GroupNormKernel>(op, setup);
}

}  // namespace fuseline::cpu
