// The steps that only stream through rows: inputs, embeddings, patches, norms and pooling.
#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "kernels/cpu/kernel.h"

namespace fuseline::cpu {
namespace {

class InputKernel final : public Kernel {
 public:
  explicit InputKernel(size_t index) : index_(index) {}

  void run(const Run& run, View out) override { std::ranges::copy(run.batch.inputs[index_], out.data); }

 private:
  size_t index_;
};

class EmbedKernel final : public Kernel {
 public:
  EmbedKernel(const Embed& op, Setup& setup)
      : words_(setup.copy(op.words)),
        positions_(setup.copy(op.positions)),
        types_(setup.copy(op.types)),
        norm_(op.norm, setup),
        scale_(op.scale),
        padding_id_(op.padding_id),
        counted_(op.padding_id ? setup.capacity.tokens : 0) {}

  void run(const Run& run, View out) override {
    if (padding_id_) count_positions(run.batch, *padding_id_);
    const auto hidden = static_cast<int>(out.stride);
    const View words{words_.floats(), hidden};
    const View positions{positions_.floats(), hidden};
    const View types{types_.floats(), hidden};
    run.for_each_row(Rows::kTokens, [&](int r) {
      const auto s = std::ranges::upper_bound(run.offsets, r) - run.offsets.begin() - 1;
      const Sequence& sequence = run.batch.sequences[s];
      const int place = run.places[r];
      float* x = out.row(r);
      std::fill_n(x, hidden, 0.0F);
      add_multiple(x, words.row(sequence.ids[place]), hidden, scale_);
      if (types) add_row(x, types.row(sequence.type_ids.empty() ? 0 : sequence.type_ids[place]), hidden);
      if (positions) add_row(x, positions.row(padding_id_ ? counted_[r] : place), hidden);
      if (norm_) norm_.apply(x, x);
    });
  }

 private:
  void count_positions(const Batch& batch, int32_t padding_id) {
    auto next = counted_.begin();
    for (const Sequence& sequence : batch.sequences) {
      int position = padding_id;
      for (const int32_t id : sequence.ids) *next++ = id == padding_id ? id : ++position;
    }
  }

  Buffer words_;
  Buffer positions_;
  Buffer types_;
  RowNorm norm_;
  float scale_;
  std::optional<int32_t> padding_id_;
  std::vector<int> counted_;  // With a padding id: each token's row of the positions.
};

class ResizeKernel final : public Kernel {
 public:
  ResizeKernel(const Resize& op, Setup& setup) : op_(op) {
    const int64_t cache_lines = (int64_t{3} * op.width * op.height + 63) / 64;
    setup.scratch_floats = std::max(setup.scratch_floats, 16 * cache_lines);
  }

  void run(const Run& run, View out) override {
    run.team.for_each(run.shape.sequences, [&](int64_t s, int thread) {
      auto* pixels = reinterpret_cast<uint8_t*>(run.scratch.row(thread));
      const ImageView& image = run.batch.sequences[s].image;
      if (image.values == nullptr) resize_on_host(image, op_, pixels);
      float* next = std::fill_n(out.row(run.offsets[s]), op_.leading_rows * out.stride, 0.0F);
      for (int64_t top = 0; top + op_.patch <= op_.height; top += op_.patch) {
        for (int left = 0; left + op_.patch <= op_.width; left += op_.patch, next += out.stride) {
          if (const int64_t corner = top * op_.width + left; image.values != nullptr) {
            copy_patch(image.values + corner, next);
          } else {
            write_patch(pixels + 3 * corner, next);
          }
        }
      }
    });
  }

 private:
  void write_patch(const uint8_t* corner, float* out) const {
    for (int channel = 0; channel < 3; ++channel) {
      const double scale = op_.scale[channel];
      const double shift = op_.shift[channel];
      for (int64_t y = 0; y < op_.patch; ++y) {
        const uint8_t* line = corner + 3 * y * op_.width + channel;
        for (int64_t x = 0; x < op_.patch; ++x) *out++ = static_cast<float>(line[3 * x] * scale + shift);
      }
    }
  }

  void copy_patch(const float* corner, float* out) const {
    for (int64_t channel = 0; channel < 3; ++channel) {
      for (int64_t y = 0; y < op_.patch; ++y) {
        out = std::copy_n(corner + (channel * op_.height + y) * op_.width, op_.patch, out);
      }
    }
  }

  Resize op_;
};

class NormKernel final : public Kernel {
 public:
  NormKernel(const Norm& op, Setup& setup)
      : in_(op.in),
        residual_(op.residual),
        inner_(op.inner, setup),
        norm_(op.weights, setup),
        keeps_sum_(op.keeps_sum) {}

  void run(const Run& run, View out) override {
    const View in = run.view(in_);
    const View residual = run.view(residual_);
    const View sums = keeps_sum_ ? out.at(0, in_.columns) : out;
    run.for_each_row(in_.rows, [&](int r) {
      if (inner_) {
        inner_.apply(sums.row(r), in.row(r));
      } else {
        std::copy_n(in.row(r), in_.columns, sums.row(r));
      }
      if (residual) add_row(sums.row(r), residual.row(r), in_.columns);
      norm_.apply(out.row(r), sums.row(r));
    });
  }

 private:
  Value in_;
  Value residual_;
  RowNorm inner_;
  RowNorm norm_;
  bool keeps_sum_;
};

class PoolKernel final : public Kernel {
 public:
  explicit PoolKernel(Pool op) : op_(std::move(op)) {}

  void run(const Run& run, View out) override {
    const int columns = op_.in.columns;
    const int strips = (columns + kStrip - 1) / kStrip;
    run.team.for_each(int64_t{run.shape.sequences} * strips, [&](int64_t task, int /*thread*/) {
      const int64_t s = task / strips;
      const auto left = static_cast<int>(task % strips) * kStrip;
      const int first = run.first_row(op_.in.rows, s);
      const View in = run.view(op_.in).at(first, left);
      const int begin =
          op_.skips_prompt && op_.in.rows == Rows::kTokens ? run.batch.sequences[s].prompt_rows : 0;
      const int end = run.first_row(op_.in.rows, s + 1) - first;
      for (size_t i = 0; i <= op_.also.size(); ++i) {
        const std::span<float> x(out.row(s) + i * columns + left, std::min(kStrip, columns - left));
        pool(i == 0 ? op_.pooling : op_.also[i - 1], in, begin, end, x);
      }
    });
    if (!op_.normalize) return;
    run.for_each_row(Rows::kSequences, [&](int s) {
      if (!run.batch.sequences[s].normalize) return;
      const std::span<float> x(out.row(s), columns);
      double squares = 0;
      for (const double value : x) squares += value * value;
      divide(x, std::max(std::sqrt(squares), 1e-12));
    });
  }

 private:
  // Columns a task. A row as wide as a vocabulary is shared out, and each part of the result stays cached.
  static constexpr int kStrip = 2048;

  static void divide(std::span<float> x, double divisor) {
    for (float& value : x) value /= static_cast<float>(divisor);
  }

  // Of the rows from place `begin` to before `end`.
  static void pool(Pooling pooling, View in, int begin, int end, std::span<float> x) {
    const auto columns = static_cast<int>(x.size());
    if (pooling == Pooling::kWeightedMean) {
      std::ranges::fill(x, 0.0F);
      for (int r = begin; r < end; ++r) add_multiple(x.data(), in.row(r), columns, static_cast<float>(r + 1));
      divide(x, (end - begin) * (end + begin + 1.0) / 2);
      return;
    }
    std::copy_n(in.row(pooling == Pooling::kLast ? end - 1 : begin), columns, x.begin());
    if (pooling == Pooling::kFirst || pooling == Pooling::kLast) return;
    const auto combine = pooling == Pooling::kMax ? max_row : add_row;
    for (int r = begin + 1; r < end; ++r) combine(x.data(), in.row(r), columns);
    if (pooling == Pooling::kMean) divide(x, end - begin);
    if (pooling == Pooling::kSumOverRootLength) divide(x, std::sqrt(end - begin));
  }

  Pool op_;
};

}  // namespace

Buffer Setup::copy(const Tensor& tensor) {
  Buffer buffer(tensor.size() * sizeof(float));
  constexpr int64_t kRowsATask = 1024;
  team.for_each((tensor.rows + kRowsATask - 1) / kRowsATask, [&](int64_t task, int /*thread*/) {
    for (int64_t r = task * kRowsATask; r < std::min((task + 1) * kRowsATask, tensor.rows); ++r) {
      tensor.read_row(r, buffer.floats() + r * tensor.columns);
    }
  });
  tensor.release_pages();
  weight_bytes += static_cast<int64_t>(buffer.bytes());
  return buffer;
}

RowNorm::RowNorm(const NormWeights& weights, Setup& setup)
    : factors_(weights.factors()),
      offsets_(weights.offsets()),
      epsilon_(weights.epsilon),
      subtracts_mean_(weights.subtracts_mean()) {
  weights.gain.release_pages();
  weights.bias.release_pages();
  setup.weight_bytes += static_cast<int64_t>(2 * factors_.size() * sizeof(float));
}

std::unique_ptr<Kernel> make_kernel(const Input& /*op*/, Value out, Setup& setup) {
  const auto is_input = [](const Step& step) { return std::holds_alternative<Input>(step.op); };
  return std::make_unique<InputKernel>(
      std::ranges::count_if(std::span(setup.pass.steps()).first(out.id), is_input));
}

std::unique_ptr<Kernel> make_kernel(const Embed& op, Value /*out*/, Setup& setup) {
  return std::make_unique<EmbedKernel>(op, setup);
}

std::unique_ptr<Kernel> make_kernel(const Resize& op, Value /*out*/, Setup& setup) {
  return std::make_unique<ResizeKernel>(op, setup);
}

std::unique_ptr<Kernel> make_kernel(const Norm& op, Value /*out*/, Setup& setup) {
  return std::make_unique<NormKernel>(op, setup);
}

std::unique_ptr<Kernel> make_kernel(const Pool& op, Value /*out*/, Setup& /*setup*/) {
  return std::make_unique<PoolKernel>(op);
}

}  // namespace fuseline::cpu
