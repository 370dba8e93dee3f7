// Hands out attention as (sequence, head, block of queries) tasks.
#include <algorithm>
#include <vector>

#include "kernels/cpu/attend.h"
#include "kernels/cpu/kernel.h"

namespace fuseline::cpu {
namespace {

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Attention& op, Setup& setup)
      : op_(op), bias_(setup.copy(op.bias)), bias_reach_(op.bias_reach()) {
    op_.bias = {};
    setup.scratch_floats = std::max(setup.scratch_floats, HeadTask::scratch_floats(op.head_size()));
    blocks_.reserve(setup.capacity.sequences + setup.capacity.tokens / kQueriesATask);
  }

  void run(const Run& run, View out) override {
    blocks_.clear();
    for (int s = 0; s < run.shape.sequences; ++s) {
      const int end = run.first_row(op_.q.rows, s + 1);
      for (int first = run.first_row(op_.q.rows, s); first < end; first += kQueriesATask) {
        blocks_.push_back({s, first, std::min(kQueriesATask, end - first)});
      }
    }
    const int size = op_.head_size();
    const View bias{bias_.floats(), 2 * bias_reach_ + 1};
    run.team.for_each(std::ssize(blocks_) * op_.heads, [&](int64_t task, int thread) {
      const Block& block = blocks_[task / op_.heads];
      const int64_t head = task % op_.heads;
      const int64_t key_head = head / (op_.heads / op_.key_heads);
      const int first_key = run.first_row(op_.k.rows, block.sequence);
      const int keys = run.first_row(op_.k.rows, block.sequence + 1) - first_key;
      const int reach = std::min(op_.reach.value_or(keys), keys);
      attend({.q = run.view(op_.q).at(block.first, head * size),
              .k = run.view(op_.k).at(first_key, key_head * size),
              .v = run.view(op_.v).at(first_key, key_head * size),
              .out = out.at(block.first, head * size),
              .first_place = block.first - run.first_row(op_.q.rows, block.sequence),
              .queries = block.queries,
              .keys = keys,
              .size = size,
              .scale = op_.scale,
              .before = reach,
              .after = op_.causal ? 0 : reach,
              .bias = bias ? bias.row(head) + bias_reach_ : nullptr,
              .bias_reach = bias_reach_},
             run.scratch.row(thread));
    });
  }

 private:
  static constexpr int kQueriesATask = HeadTask::kMostQueries;

  struct Block {
    int sequence, first, queries;
  };

  Attention op_;
  Buffer bias_;
  int bias_reach_;
  std::vector<Block> blocks_;  // Of the current batch.
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Attention& op, Value /*out*/, Setup& setup) {
  return std::make_unique<AttentionKernel>(op, setup);
}

}  // namespace fuseline::cpu
