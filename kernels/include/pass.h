// A model's computation, recorded once as a flat list of ops for any back end to prepare.
#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "kernels/include/attention.h"
#include "kernels/include/conv.h"
#include "kernels/include/embed.h"
#include "kernels/include/generation.h"
#include "kernels/include/linear.h"
#include "kernels/include/norm.h"
#include "kernels/include/pool.h"
#include "kernels/include/resize.h"
#include "kernels/include/value.h"

namespace fuseline {

// A matrix that the caller brings in `Batch::inputs`.
struct Input {
  int columns = 0;
  Rows rows = Rows::kTokens;
};

using Op = std::variant<Input, Embed, Resize, Linear, Norm, Attention, Pool, Conv, GroupNorm, StoreSource,
                        EmbedChoice, CachedAttention, Choose>;

struct Step {
  Op op;
  Value out;              // `out.id` is the step's index.
  std::string_view name;  // Labels its timings. Static, and shared by the same step of every layer.

  // The values that it reads.
  std::vector<Value> reads() const;
  // Whether it writes to a cache, and so must run though no output needs it.
  bool stores() const;
};

// Each call checks its shapes, throwing kInvalidArgument, and appends a step. Copies share the weights.
class Pass {
 public:
  Value input(Input op);
  Value embed(Embed op);
  Value resize(Resize op);
  Value linear(Linear op);
  Value feed_forward(FeedForward op);  // Two `Linear` steps.
  Value norm(Norm op);
  Value attention(Attention op);
  Value pool(Pool op);
  Value conv(Conv op);
  Value group_norm(GroupNorm op);
  Value store_source(StoreSource op);
  Value embed_choice(EmbedChoice op);
  Value cached_attention(CachedAttention op);
  Value choose(Choose op);

  // Makes an earlier `Linear` step an 8-bit one.
  void quantize(int step, Quantization how);

  // Appends a value to `BatchResult::outputs`.
  void output(Value value);
  // The same, for one that is computed only with `Batch::optional_outputs`.
  void optional_output(Value value);

  const std::vector<Step>& steps() const { return steps_; }
  const std::vector<Value>& outputs() const { return outputs_; }
  bool is_optional(size_t output) const { return optional_[output]; }
  // What the `Rows` from kFirstGrid on stand for. Those of kTokens are the pixels of `Sequence::picture`.
  const std::vector<PixelGrid>& grids() const { return grids_; }

  // For each step, whether it leads to an optional output and to no other.
  std::vector<bool> optional_steps() const;

  // For each value, the last step that reads it: its own if none does, and steps().size() for an output or an
  // `Input`, which must outlast the pass.
  std::vector<int> last_uses() const;

 private:
  Value add(Op op, std::string_view name, int columns, Rows rows);
  void require_known(std::string_view op, Value value) const;
  Rows rows_of(const PixelGrid& grid);

  std::vector<Step> steps_;
  std::vector<Value> outputs_;
  std::vector<bool> optional_;  // One an output.
  std::vector<PixelGrid> grids_;
};

}  // namespace fuseline
