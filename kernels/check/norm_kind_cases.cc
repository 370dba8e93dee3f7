// Every kind of norm: on its own, keeping its sum, and where a back end may fold it into its neighbours.
#include "base/status.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

using enum Reach;

// Means far enough from zero to tell the kinds apart, and a scale that only the norm takes away.
constexpr Spread kStream{.deviation = 3, .row_mean = 6, .outliers = 10};

void alone(Draft& d, const NormStyle& style) {
  add_short_sequences(d);
  Pass& p = d.pass;
  for (const int columns : {10, 384, 2560}) {
    const Value in = d.input(columns, kStream);
    p.output(p.norm({.in = in, .weights = d.norm(style, columns)}));
    p.output(p.norm({.in = in, .residual = d.input(columns), .weights = d.norm(style, columns, 4)}));
  }
  p.output(p.norm({.in = d.input(72, {.deviation = 0.01F}), .weights = d.norm(style, 72, 1, 1e-4F)}));
  // Squares that fp16 cannot hold.
  p.output(p.norm({.in = d.input(768, {.deviation = 3000}), .weights = d.norm(style, 768)}));
  add_row_counts(d, kSmall);
}

// Each step's sum is the next one's residual.
void keeping_sums(Draft& d, int columns, Reach reach) {
  add_short_sequences(d);
  const Value branch = d.input(columns, {.deviation = 3, .row_mean = 2});
  const auto step = [&](Value residual, const NormStyle& style, bool inner) {
    const auto [out, sum] = d.pass
                                .norm({.in = branch,
                                       .residual = residual,
                                       .weights = d.norm(style, columns, 1, 1e-6F),
                                       .inner = inner ? d.norm(style, columns, 1, 0.5F) : NormWeights{},
                                       .keeps_sum = true})
                                .split<2>();
    d.pass.output(out);
    d.pass.output(sum);
    return sum;
  };
  const Value sum = step(step(d.input(columns, kStream), kRmsNorm, false), kGemmaNorm, true);
  if (reach == kSmall) {
    step(sum, kLayerNorm, true);
    step({}, kGemmaNorm, false);
    d.pass.output(d.pass.norm({.in = branch,
                               .residual = sum,
                               .weights = d.norm(kGemmaNorm, columns),
                               .inner = d.norm(kRmsNorm, columns)}));
  }
  add_row_counts(d, reach);
}

// Who makes the norm's input.
enum class Source : uint8_t { kLinearsOwn, kAfterLinear, kEmbed };

// One reader that cannot finish a norm would keep it from being folded, so each kind has a norm to itself.
void folded(Draft& d, const NormStyle& style, Source source, int hidden, Reach reach) {
  // A pooled tolerance comes from one outlier a sequence, so a few sequences would leave it to chance.
  d.sequences({1, 2, 3, 4, 5, 7, 9, 11, 17, 24, 1, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 3, 3, 3, 3});
  Pass& p = d.pass;
  const Value narrow = d.input(64);
  const Value stream = d.input(hidden, kStream);
  Embed embedding = source == Source::kEmbed ? d.embedding(hidden, 0) : Embed{};
  const auto normed = [&] {
    const NormWeights norm = d.norm(style, hidden, 4, 1e-6F);
    if (source == Source::kEmbed) {
      embedding.norm = norm;
      return p.embed(embedding);
    }
    Linear op{.in = narrow, .weights = {d.weights(hidden, 64)}, .residual = stream};
    if (source == Source::kAfterLinear) return p.norm({.in = p.linear(op), .weights = norm});
    op.norm = norm;
    return p.linear(op);
  };

  p.output(p.linear({.in = normed(), .weights = {d.weights(200, hidden)}, .activation = Activation::kSilu}));
  p.output(p.linear({.in = normed(),
                     .weights = {d.weights(200, hidden), d.weights(200, hidden)},
                     .activation = Activation::kGelu,
                     .gated = true}));
  for (const Projection& projection : {Projection{64, 2, 1}, {128, 1, 1, kRmsNorm}}) {
    for (const Value part : project(d, normed(), projection)) p.output(part);
  }
  p.output(p.linear({.in = narrow, .weights = {d.weights(hidden, 64)}, .residual = normed()}));
  const Value summed = normed();
  for (const Pooling pooling : kPoolings) {
    const Value pooled = pooling == Pooling::kMax ? normed() : summed;
    const bool odd = p.outputs().size() % 2 == 1;
    p.output(p.pool({.in = pooled, .pooling = pooling, .normalize = odd}));
    p.output(p.pool({.in = pooled, .pooling = pooling, .normalize = !odd, .skips_prompt = true}));
  }
  p.output(p.pool({.in = normed(), .also = {Pooling::kMax, Pooling::kWeightedMean}}));
  if (reach == kThousands) {
    d.batches_of_tokens(std::array{257, 1, 4223, 64, 1025, 17, 9001, 129});
  } else {
    add_row_counts(d, kSmall);
  }
}

}  // namespace

void add_norm_kind_cases(std::vector<Case>& cases) {
  using enum Source;
  const auto add_folded = [&](const NormStyle& style, Source source, int hidden, Reach reach) {
    constexpr std::array kSources{"post", "pre", "embed"};
    cases.push_back({text("{}folded_{}_{}_{}", reach == kSmall ? "small_" : "",
                          kSources[static_cast<int>(source)], style.name, hidden),
                     [=](Draft& d) { folded(d, style, source, hidden, reach); }});
  };
  for (const NormStyle& style : {kLayerNorm, kBareLayerNorm, kRmsNorm, kBiasedRmsNorm, kGemmaNorm}) {
    cases.push_back({text("norm_{}", style.name), [=](Draft& d) { alone(d, style); }});
    add_folded(style, kLinearsOwn, 384, kThousands);
    add_folded(style, kAfterLinear, 1024, kThousands);
  }
  add_folded(kRmsNorm, kAfterLinear, 128, kSmall);
  add_folded(kBareLayerNorm, kEmbed, 768, kHundreds);
  add_folded(kGemmaNorm, kEmbed, 256, kHundreds);
  add_folded(kRmsNorm, kAfterLinear, 72, kHundreds);
  add_folded(kRmsNorm, kAfterLinear, 2560, kHundreds);

  cases.push_back({"small_norm_keeps_sum", [](Draft& d) { keeping_sums(d, 72, kSmall); }});
  cases.push_back({"norm_keeps_sum_768", [](Draft& d) { keeping_sums(d, 768, kThousands); }});
  for (const int columns : {111, 500, 1024, 3072, 4096, 8192})
    cases.push_back(
        {text("norm_keeps_sum_{}", columns), [=](Draft& d) { keeping_sums(d, columns, kSmall); }});
}

}  // namespace fuseline::check
