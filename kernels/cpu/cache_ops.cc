// The steps of generation. Each sequence and head is a task of its own, so batch mates change no bit.
#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/cpu/kernel.h"
#include "kernels/reference/host_cache.h"

namespace fuseline::cpu {
namespace {

HostCache& cache_of(const Setup& setup) { return dynamic_cast<HostCache&>(*setup.capacity.cache); }

class StoreSourceKernel final : public Kernel {
 public:
  StoreSourceKernel(const StoreSource& op, const Setup& setup) : op_(op), cache_(cache_of(setup)) {}

  void run(const Run& run, View /*out*/) override {
    const int heads = cache_.shape().heads;
    const int size = cache_.shape().head_size;
    run.team.for_each(int64_t{run.shape.sequences} * heads, [&](int64_t task, int /*thread*/) {
      const Sequence& sequence = run.batch.sequences[task / heads];
      const HostCache::Head stored = cache_.source(sequence.slot, op_.layer, task % heads);
      for (const auto& [value, to] : {std::pair(op_.k, stored.keys), std::pair(op_.v, stored.values)}) {
        const View from = run.view(value).at(run.offsets[task / heads], task % heads * size);
        for (int64_t t = 0; t < sequence.length; ++t) std::copy_n(from.row(t), size, to + t * size);
      }
    });
  }

 private:
  StoreSource op_;
  HostCache& cache_;
};

class EmbedChoiceKernel final : public Kernel {
 public:
  EmbedChoiceKernel(const EmbedChoice& op, Setup& setup)
      : words_(setup.copy(op.words)), start_id_(op.start_id), cache_(cache_of(setup)) {}

  void run(const Run& run, View out) override {
    const View words{words_.floats(), out.stride};
    for (int s = 0; s < run.shape.sequences; ++s)
      std::copy_n(words.row(cache_.input_of(run.batch.sequences[s], start_id_)), out.stride, out.row(s));
  }

 private:
  Buffer words_;
  int32_t start_id_;
  HostCache& cache_;
};

class CachedAttentionKernel final : public Kernel {
 public:
  CachedAttentionKernel(const CachedAttention& op, Setup& setup)
      : op_(op), bias_(setup.copy(op.bias)), bias_columns_(op.bias.columns), cache_(cache_of(setup)) {
    op_.bias = {};
    setup.reserve_scratch(op.k ? cache_.shape().new_tokens : cache_.shape().source_tokens);
  }

  void run(const Run& run, View out) override {
    const int size = op_.head_size();
    const View bias{bias_.floats(), bias_columns_};
    run.team.for_each(int64_t{run.shape.sequences} * op_.heads, [&](int64_t task, int thread) {
      const int64_t s = task / op_.heads;
      const int64_t head = task % op_.heads;
      const int slot = run.batch.sequences[s].slot;
      const int place = run.batch.sequences[s].place;
      const auto head_of = [&](Value value) { return run.view(value).row(s) + head * size; };
      const HostCache::Head stored =
          op_.k ? cache_.generated(slot, op_.layer, head) : cache_.source(slot, op_.layer, head);
      if (op_.k) {
        std::copy_n(head_of(op_.k), size, stored.keys + int64_t{place} * size);
        std::copy_n(head_of(op_.v), size, stored.values + int64_t{place} * size);
      }
      const int keys = op_.k ? place + 1 : cache_.source_length(slot);
      float* scores = run.scratch.row(thread);
      dot_rows(scores, {stored.keys, size}, keys, head_of(op_.q), size, op_.scale);
      for (int t = 0; bias && t < keys; ++t)
        scores[t] += bias.row(head)[std::min<int64_t>(place - t, bias_columns_ - 1)];
      softmax_row(scores, keys);
      mix_rows(out.row(s) + head * size, {stored.values, size}, keys, scores, size);
    });
  }

 private:
  CachedAttention op_;
  Buffer bias_;
  int64_t bias_columns_;
  HostCache& cache_;
};

class ChooseKernel final : public Kernel {
 public:
  ChooseKernel(const Choose& op, const Setup& setup) : logits_(op.logits), cache_(cache_of(setup)) {}

  void run(const Run& run, View /*out*/) override {
    run.team.for_each(run.shape.sequences, [&](int64_t s, int /*thread*/) {
      const float* logits = run.view(logits_).row(s);
      const float largest = largest_of(logits, logits_.columns);
      cache_.choice(run.batch.sequences[s]) =
          std::isfinite(largest)
              ? static_cast<int32_t>(std::find(logits, logits + logits_.columns, largest) - logits)
              : kNoToken;
    });
  }

 private:
  Value logits_;
  HostCache& cache_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const StoreSource& op, Value /*out*/, Setup& setup) {
  return std::make_unique<StoreSourceKernel>(op, setup);
}

std::unique_ptr<Kernel> make_kernel(const EmbedChoice& op, Value /*out*/, Setup& setup) {
  return std::make_unique<EmbedChoiceKernel>(op, setup);
}

std::unique_ptr<Kernel> make_kernel(const CachedAttention& op, Value /*out*/, Setup& setup) {
  return std::make_unique<CachedAttentionKernel>(op, setup);
}

std::unique_ptr<Kernel> make_kernel(const Choose& op, Value /*out*/, Setup& setup) {
  return std::make_unique<ChooseKernel>(op, setup);
}

}  // namespace fuseline::cpu
