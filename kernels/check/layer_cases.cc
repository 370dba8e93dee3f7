// Two layers shaped like those of the pre-norm text models, and a pass with optional outputs.
#include <array>
#include <cmath>

#include "base/status.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

using enum Activation;
using enum Reach;

struct Sizes {
  int hidden = 0;
  int head = 0;
  int heads = 0;
  int key_heads = 0;
  int wide = 0;
};

LinearWeights bare_weights(Draft& d, int outputs, int inputs, float gain = 1) {
  return {.matrix = d.weights(outputs, inputs, gain).matrix};
}

Value words(Draft& d, int hidden, NormWeights norm = {}, float scale = 1) {
  return d.pass.embed({.words = d.embedding(hidden, 0).words, .norm = std::move(norm), .scale = scale});
}

// `op` brings the masks.
Value attention_block(Draft& d, Value in, const Projection& projection, Attention op, Value residual = {}) {
  const auto [q, k, v] = project(d, in, projection);
  op.q = q, op.k = k, op.v = v;
  op.heads = projection.heads;
  op.key_heads = projection.key_heads;
  return d.pass.linear({.in = d.pass.attention(op),
                        .weights = {bare_weights(d, in.columns, q.columns)},
                        .residual = residual});
}

Value gated_block(Draft& d, Value in, int wide, Activation activation, Value residual = {}) {
  return d.pass.feed_forward({.in = in,
                              .gate = bare_weights(d, wide, in.columns),
                              .up = bare_weights(d, wide, in.columns),
                              .down = bare_weights(d, in.columns, wide),
                              .activation = activation,
                              .residual = residual});
}

Value normed(Draft& d, const NormStyle& style, Value in) {
  return d.pass.norm({.in = in, .weights = d.norm(style, in.columns, 2, 1e-6F)});
}

void modernbert(Draft& d, const Sizes& s) {
  Value x = words(d, s.hidden, d.norm(kBareLayerNorm, s.hidden));
  x = attention_block(d, x, {s.head, s.heads, s.heads, {}, 160000}, {}, x);
  x = gated_block(d, normed(d, kBareLayerNorm, x), s.wide, kGelu, x);
  x = attention_block(d, normed(d, kBareLayerNorm, x), {s.head, s.heads, s.heads}, {.reach = 64}, x);
  x = gated_block(d, normed(d, kBareLayerNorm, x), s.wide, kGelu, x);
  d.pass.output(d.pass.pool({.in = normed(d, kBareLayerNorm, x), .normalize = true}));
}

void qwen3(Draft& d, const Sizes& s) {
  Value x = words(d, s.hidden);
  for (int layer = 0; layer < 2; ++layer) {
    x = attention_block(d, normed(d, kRmsNorm, x), {s.head, s.heads, s.key_heads, kRmsNorm, 1e6},
                        {.causal = true}, x);
    x = gated_block(d, normed(d, kRmsNorm, x), s.wide, kSilu, x);
  }
  d.pass.output(d.pass.pool({.in = normed(d, kRmsNorm, x), .pooling = Pooling::kLast, .normalize = true}));
}

void gemma(Draft& d, const Sizes& s) {
  Pass& p = d.pass;
  Value sum = words(d, s.hidden, {}, std::sqrt(static_cast<float>(s.hidden)));
  Value x = normed(d, kGemmaNorm, sum);
  const auto join = [&](Value branch) {
    const auto parts = p.norm({.in = branch,
                               .residual = sum,
                               .weights = d.norm(kGemmaNorm, s.hidden),
                               .inner = d.norm(kGemmaNorm, s.hidden, 10),
                               .keeps_sum = true})
                           .split<2>();
    x = parts[0], sum = parts[1];
  };
  for (const Attention& masks : {Attention{.reach = 40}, Attention{}}) {
    join(attention_block(d, x, {s.head, s.heads, s.key_heads, kGemmaNorm}, masks));
    join(gated_block(d, x, s.wide, kGeluTanh));
  }
  const Value pooled = p.pool({.in = x, .skips_prompt = true});
  p.output(p.pool(
      {.in = p.linear({.in = pooled, .weights = {bare_weights(d, 256, s.hidden)}}), .normalize = true}));
}

void t5(Draft& d, const Sizes& s) {
  Pass& p = d.pass;
  const int inner = s.heads * s.head;
  const Tensor bias = d.tensor(s.heads, 2 * 40 + 1, {.deviation = 2});
  Value x = words(d, s.hidden, {}, 20);
  for (int layer = 0; layer < 2; ++layer) {
    const auto weights = [&](float gain) { return bare_weights(d, inner, s.hidden, gain); };
    const auto [q, k, v] =
        p.linear({.in = normed(d, kRmsNorm, x), .weights = {weights(0.2F), weights(1), weights(1)}})
            .split<3>();
    const Value context = p.attention({.q = q, .k = k, .v = v, .heads = s.heads, .scale = 1, .bias = bias});
    x = p.linear({.in = context, .weights = {bare_weights(d, s.hidden, inner)}, .residual = x});
    x = gated_block(d, normed(d, kRmsNorm, x), s.wide, kGeluTanh, x);
  }
  p.output(p.pool({normed(d, kRmsNorm, x)}));
}

// They come first and last, share a norm with the other outputs, and have an input to themselves.
void optional_outputs(Draft& d, int hidden, Reach reach) {
  add_short_sequences(d);
  Pass& p = d.pass;
  const Value extra = d.input(hidden);
  const Value x = p.linear({.in = d.input(64), .weights = {d.weights(hidden, 64)}, .norm = d.norm(hidden)});
  const Value head =
      p.linear({.in = x, .weights = {d.weights(hidden, hidden)}, .residual = extra, .norm = d.norm(hidden)});
  const Value scores = p.linear({.in = head, .weights = {d.weights(1002, hidden)}, .activation = kRelu});
  p.optional_output(p.pool({scores, Pooling::kMax}));
  const Value y =
      p.linear({.in = x, .weights = {d.weights(hidden, hidden)}, .residual = x, .norm = d.norm(hidden)});
  p.output(p.pool({.in = y, .normalize = true}));
  p.optional_output(y);
  p.optional_output(scores.slice(8, 64));
  p.output(x.slice(0, 64));
  p.optional_output(p.linear({.in = y, .weights = {d.weights(9, hidden)}}));
  add_row_counts(d, reach);
}

}  // namespace

void add_layer_cases(std::vector<Case>& cases) {
  const auto add = [&](std::string_view name, void (*write)(Draft&, const Sizes&), Sizes small, Sizes large) {
    cases.push_back({text("small_{}", name), [=](Draft& d) {
                       d.sequences({1, 5, 17, 140, 3, 30, 9, 12});
                       write(d, small);
                       d.batch_of_all();
                       d.batches_of_sequences({1, 5});
                     }});
    cases.push_back({text("{}_{}", name, large.hidden), [=](Draft& d) {
                       d.sequences({1, 3, 6, 9, 14, 21, 80});
                       write(d, large);
                       d.batch_of_all();
                       d.batches_of_tokens(std::array{600, 1, 128, 4200, 16, 17000, 257, 2100});
                     }});
  };
  add("modernbert", modernbert, {64, 32, 2, 2, 72}, {768, 64, 12, 12, 1152});
  add("qwen3", qwen3, {128, 64, 4, 2, 192}, {1024, 128, 4, 2, 1024});
  add("gemma", gemma, {64, 256, 2, 1, 72}, {768, 256, 3, 1, 1152});
  add("t5", t5, {64, 32, 3, 3, 128}, {512, 64, 6, 6, 1024});
  cases.push_back({"small_optional_outputs", [](Draft& d) { optional_outputs(d, 64, kSmall); }});
  cases.push_back({"optional_outputs_384", [](Draft& d) { optional_outputs(d, 384, kHundreds); }});
}

}  // namespace fuseline::check
