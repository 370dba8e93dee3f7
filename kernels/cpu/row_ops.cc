// The steps that only stream through rows: inputs, embeddings, patches, norms and pooling.
#include <algorithm>
#include <cmath>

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
        norm_(op.norm, setup) {}

  void run(const Run& run, View out) override {
    const auto hidden = static_cast<int>(out.stride);
    const View words{words_.floats(), hidden};
    const View positions{positions_.floats(), hidden};
    const View types{types_.floats(), hidden};
    run.for_each_row(Rows::kTokens, [&](int r) {
      const auto s = std::ranges::upper_bound(run.offsets, r) - run.offsets.begin() - 1;
      const Sequence& sequence = run.batch.sequences[s];
      const int place = r - run.offsets[s];
      float* x = out.row(r);
      std::copy_n(words.row(sequence.ids[place]), hidden, x);
      if (types) add_row(x, types.row(sequence.type_ids.empty() ? 0 : sequence.type_ids[place]), hidden);
      add_row(x, positions.row(place), hidden);
      norm_.apply(x);
    });
  }

 private:
  Buffer words_;
  Buffer positions_;
  Buffer types_;
  RowNorm norm_;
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
      resize_on_host(run.batch.sequences[s].image, op_, pixels);
      float* next = std::fill_n(out.row(run.offsets[s]), op_.leading_rows * out.stride, 0.0F);
      for (int64_t top = 0; top + op_.patch <= op_.height; top += op_.patch) {
        for (int left = 0; left + op_.patch <= op_.width; left += op_.patch, next += out.stride) {
          write_patch(pixels + 3 * (top * op_.width + left), next);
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

  Resize op_;
};

class NormKernel final : public Kernel {
 public:
  NormKernel(const Norm& op, Setup& setup) : in_(op.in), residual_(op.residual), norm_(op.weights, setup) {}

  void run(const Run& run, View out) override {
    const View in = run.view(in_);
    const View residual = run.view(residual_);
    run.for_each_row(in_.rows, [&](int r) {
      std::copy_n(in.row(r), in_.columns, out.row(r));
      if (residual) add_row(out.row(r), residual.row(r), in_.columns);
      norm_.apply(out.row(r));
    });
  }

 private:
  Value in_;
  Value residual_;
  RowNorm norm_;
};

class PoolKernel final : public Kernel {
 public:
  explicit PoolKernel(const Pool& op) : op_(op) {}

  void run(const Run& run, View out) override {
    const View in = run.view(op_.in);
    run.team.for_each(run.shape.sequences, [&](int64_t s, int /*thread*/) {
      const int first = run.first_row(op_.in.rows, s);
      const std::span<float> x(out.row(s), op_.in.columns);
      pool(in.at(first, 0), run.first_row(op_.in.rows, s + 1) - first, x);
      if (op_.normalize && run.batch.sequences[s].normalize) {
        double squares = 0;
        for (const double value : x) squares += value * value;
        divide(x, std::max(std::sqrt(squares), 1e-12));
      }
    });
  }

 private:
  static void divide(std::span<float> x, double divisor) {
    for (float& value : x) value /= static_cast<float>(divisor);
  }

  void pool(View in, int length, std::span<float> x) const {
    std::copy_n(in.row(op_.pooling == Pooling::kLast ? length - 1 : 0), x.size(), x.begin());
    if (op_.pooling == Pooling::kFirst || op_.pooling == Pooling::kLast) return;
    const auto combine = op_.pooling == Pooling::kMax ? max_row : add_row;
    for (int r = 1; r < length; ++r) combine(x.data(), in.row(r), op_.in.columns);
    if (op_.pooling == Pooling::kMean) divide(x, length);
    if (op_.pooling == Pooling::kSumOverRootLength) divide(x, std::sqrt(length));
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
