#include "kernels/check/stand_in.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/status.h"
#include "kernels/check/excerpt.h"

namespace fuseline::check {
namespace {

constexpr int64_t kProductsToCheck = 3'000'000'000;  // For the longest sample, in each run of the reference.
constexpr int kMostPatchesASide = 8;
constexpr int kNarrowOutput = 32;
constexpr int kWidestOutput = 8192;

template <typename Op>
bool has(const Pass& pass) {
  return std::ranges::any_of(pass.steps(),
                             [](const Step& step) { return std::holds_alternative<Op>(step.op); });
}

// Copies a pass into a draft, step for step, with fresh numbers that keep every value near 1.
class Imitator {
 public:
  // A draft that has its samples already takes tokens. One that has none gets images.
  explicit Imitator(Draft& draft) : draft_(draft), normals_(draft.tensor(1, kNormals).floats()) {}

  void copy(const Pass& pass) {
    for (const Step& step : pass.steps()) std::visit([&](const auto& op) { add(op); }, step.op);
    for (size_t i = 0; i < pass.outputs().size(); ++i) {
      const Value& value = pass.outputs()[i];
      pass.is_optional(i) ? draft_.pass.optional_output(value) : draft_.pass.output(value);
    }
  }

 private:
  static constexpr int kNormals = 65521;  // A prime, so that rows differ.

  void add(const Input& op) { draft_.input(op.columns, {}, op.rows); }
  void add(const Pool& op) { draft_.pass.pool(op); }

  template <typename Other>
  static void add(const Other& /*op*/) {
    fail(Code::kUnsupported, "a pass with group norms, or one that stores sources, cannot be imitated");
  }

  void add(const Embed& op) {
    Embed fresh = draft_.embedding(static_cast<int>(op.words.columns), static_cast<int>(op.types.rows));
    if (!op.positions) fresh.positions = {};
    fresh.norm = like(op.norm);
    fresh.scale = op.norm ? 1 : 20;
    draft_.pass.embed(std::move(fresh));
  }

  void add(const Resize& op) {
    if (!draft_.samples.empty()) {
      add(Embed{.words = {.columns = op.columns()}});
      return;
    }
    const int width = std::min(op.width, kMostPatchesASide * op.patch);
    const int height = std::min(op.height, kMostPatchesASide * op.patch);
    draft_.images({width, height, op.filter, op.scale, op.shift, op.patch, op.leading_rows},
                  {{width * 5 / 2, height * 3 / 2}, {width / 2 + 1, height}});
    period_ = draft_.samples.front().length;
  }

  void add(Linear op) {
    for (LinearWeights& part : op.weights) {
      part = {matrix(part.matrix.rows, part.matrix.columns),
              part.bias ? row(part.bias.columns, 0.5F) : Tensor{}};
    }
    if (op.positions) op.positions = draft_.tensor(period_, static_cast<int>(op.positions.columns));
    for (NormWeights* norm : {&op.norm, &op.rotary.query_norm, &op.rotary.key_norm}) *norm = like(*norm);
    if (op.quantization) {
      Quantization& how = *op.quantization;
      const float factor = top_of(how.type) / 4;
      how.factors = row(op.in.columns, 0.2F).floats();
      for (float& stretch : how.factors) stretch = factor * std::exp(stretch);
      how.offsets = row(op.in.columns, 0.2F * factor).floats();
    }
    draft_.pass.linear(std::move(op));
  }

  void add(Conv op) {
    op.weights = {matrix(op.weights.matrix.rows, op.weights.matrix.columns),
                  row(op.weights.matrix.rows, 0.5F)};
    draft_.pass.conv(std::move(op));
  }

  void add(Norm op) {
    op.weights = like(op.weights);
    op.inner = like(op.inner);
    draft_.pass.norm(std::move(op));
  }

  void add(Attention op) {
    op.scale = 1.5F / std::sqrt(static_cast<float>(op.head_size()));
    if (op.bias) op.bias = draft_.tensor(op.heads, static_cast<int>(op.bias.columns));
    draft_.pass.attention(std::move(op));
  }

  NormWeights like(const NormWeights& norm) {
    if (!norm) return {};
    return draft_.norm({.kind = norm.kind, .bias = static_cast<bool>(norm.bias)},
                       static_cast<int>(norm.gain.columns), 1, norm.epsilon);
  }

  Tensor row(int64_t columns, float deviation) {
    return draft_.tensor(1, static_cast<int>(columns), {.deviation = deviation});
  }

  // Drawing millions of numbers would take longer than the check. So the matrices of one shape are windows on
  // one array, which repeats a table.
  Tensor matrix(int64_t rows, int64_t columns) {
    Tensor& all = arrays_[{rows, columns}];
    if (!all) {
      std::vector<float> values(rows * columns + kNormals);
      const float deviation = 1 / std::sqrt(static_cast<float>(columns));
      for (size_t i = 0; i < values.size(); ++i) values[i] = normals_[i % kNormals] * deviation;
      all = Tensor::from(std::move(values), 1, rows * columns + kNormals);
    }
    shift_ = (shift_ + 7919) % kNormals;
    return {.rows = rows,
            .columns = columns,
            .data = static_cast<const float*>(all.data) + shift_,
            .owner = all.owner};
  }

  Draft& draft_;
  std::vector<float> normals_;
  std::map<std::pair<int64_t, int64_t>, Tensor> arrays_;
  int shift_ = 0;
  int period_ = 1;  // Of a position table. With 1, a sample's result does not depend on its place.
};

// Pooling would hide a wrong row, and a few logits give no measure of the plain implementation's error. So
// the values before them become outputs too.
void expose(Pass& pass) {
  std::vector<Value> values;
  for (const Step& step : pass.steps()) {
    if (const auto* pool = std::get_if<Pool>(&step.op)) values.push_back(pool->in);
  }
  for (Value value : pass.outputs()) {
    while (value.columns < kNarrowOutput && !pass.steps()[value.id].reads().empty())
      value = pass.steps()[value.id].reads().front();
    values.push_back(value);
  }
  for (const Value& value : values) {
    if (value.columns <= kWidestOutput && std::ranges::count(pass.outputs(), value.id, &Value::id) == 0)
      pass.optional_output(value);
  }
}

// Its heads are 0 unless the pass is a step of generation.
CacheShape cache_of_step(const Pass& pass) {
  CacheShape cache;
  for (const Step& step : pass.steps()) {
    if (const auto* op = std::get_if<Choose>(&step.op)) cache.vocabulary = op->logits.columns;
    if (const auto* op = std::get_if<CachedAttention>(&step.op)) {
      cache.heads = op->heads;
      cache.head_size = op->head_size();
    }
  }
  return cache;
}

}  // namespace

Case stand_in_to_check(const Pass& pass) {
  if (const CacheShape cache = cache_of_step(pass); cache.heads > 0) {
    return {"stand_in", [=](Draft& d) {
              write_decoder_for(d, cache);
              d.cautious = true;
            }};
  }
  if (has<GroupNorm>(pass)) {
    return {"stand_in", [](Draft& d) {
              write_autoencoder_to_check(d);
              d.cautious = true;
            }};
  }
  if (has<Conv>(pass)) {
    return {"stand_in", [pass](Draft& d) {
              d.pictures({{19, 15}, {4, 6}});
              Imitator(d).copy(pass);
              expose(d.pass);
              d.cautious = true;
              d.batch_of_all();
            }};
  }
  return {"stand_in", [part = excerpt(pass)](Draft& d) {
            const bool images = std::holds_alternative<Resize>(part.steps().front().op);
            // More than one block of keys at least, and if the time allows, more than one tile of queries.
            const int64_t longest =
                std::clamp<int64_t>(kProductsToCheck / (count_weights(part) + 1), 70, 140);
            if (!images) d.sequences({1, 2, 5, 9, 17, static_cast<int>(longest)});
            Imitator(d).copy(part);
            expose(d.pass);
            d.cautious = true;
            d.batch_of_all();
            if (images) {
              const int length = d.samples.front().length;
              d.batches_of_sequences({1, 1025 / length + 1, 4097 / length + 1});
            } else {
              d.batches_of_tokens(std::array{1, 127, 129, 1025, 4097});
            }
          }};
}

Problem stand_in_to_time(const Pass& pass, int64_t least_weights) {
  const Case timed = {"stand_in", [&](Draft& d) {
                        if (has<Conv>(pass)) return Imitator(d).copy(pass);
                        d.sequences({128, 16, 1});
                        Imitator(d).copy(excerpt(pass, least_weights));
                      }};
  return timed.problem();
}

Picks batch_to_time(Problem& problem, int tokens) {
  std::vector<Sample>& samples = problem.samples;
  Picks picks;
  if (!has<Conv>(problem.pass)) {
    for (int sample = 0, left = tokens; left > 0; ++sample) {
      picks.insert(picks.end(), left / samples[sample].length, sample);
      left %= samples[sample].length;
    }
    return picks;
  }
  const int width = tokens <= 64 ? 8 : 32;
  const PictureSize size = {width, std::max(2, (tokens + width - 1) / width)};
  picks.push_back(static_cast<int>(std::ranges::find(samples, size, &Sample::picture) - samples.begin()));
  if (picks[0] == std::ssize(samples)) {
    Draft draft("picture");
    draft.pictures({size});
    draft.input(problem.pass.steps().front().out.columns);
    samples.push_back(std::move(draft.samples.front()));
  }
  return picks;
}

}  // namespace fuseline::check
