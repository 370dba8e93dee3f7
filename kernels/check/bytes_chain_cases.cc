// An 8-bit product with the step that feeds it, since a back end may quantise in that step's kernel.
#include <array>

#include "base/status.h"
#include "kernels/check/calibration.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

using enum Activation;
using enum ByteType;
using enum Reach;

constexpr std::string_view kKept = "kept";  // Names the products that stay out of 8 bits.
constexpr Spread kResidualStream{.deviation = 3, .row_mean = 6, .outliers = 10};

void finish(Draft& d, ByteType type, Reach reach, std::optional<Scales> after_activation = {}) {
  quantize(d, type, [&](const Step& step) -> std::optional<Scales> {
    if (step.name == kKept) return std::nullopt;
    const Scales scales = fused_scales(d.pass, step, type);
    return scales == Scales::kBlock ? after_activation.value_or(scales) : scales;
  });
  if (reach == kThousands) {
    d.batches_of_tokens(std::array{257, 1, 4223, 64, 127, 1025, 17, 9001, 129, 65});
  } else {
    add_row_counts(d, reach);
  }
}

Value read_by_product(Draft& d, Value in, int outputs = 72, std::string_view name = "linear") {
  return d.pass.linear({.name = name, .in = in, .weights = {d.weights(outputs, in.columns)}});
}

// Each norm has other options, and other readers.
void norms(Draft& d, ByteType type, const NormStyle& style, int columns, Reach reach) {
  add_short_sequences(d);
  Pass& p = d.pass;
  const Value stream = d.input(columns, kResidualStream);
  const Value branch = d.input(columns, {.deviation = 3, .row_mean = 2});
  const auto norm = [&] { return d.norm(style, columns, 4, 1e-6F); };

  p.output(read_by_product(d, p.norm({.in = stream, .weights = norm()})));

  const Value also_read = p.norm({.in = branch, .residual = stream, .weights = norm()});
  p.output(read_by_product(d, also_read));
  p.output(also_read);

  const auto [read_twice, sum] =
      p.norm({.in = branch, .residual = stream, .weights = norm(), .keeps_sum = true}).split<2>();
  p.output(read_by_product(d, read_twice));
  p.output(read_by_product(d, read_twice, 40));
  p.output(sum);

  const auto [joined, next_sum] =
      p.norm({.in = branch, .residual = sum, .weights = norm(), .inner = norm(), .keeps_sum = true})
          .split<2>();
  p.output(read_by_product(d, joined));
  p.output(next_sum);
  finish(d, type, reach);
}

// A row is about 1,500, give or take 1.5. bf16 counts in eights there, so most of its values are equal.
void thousandfold_mean(Draft& d, ByteType type, int columns) {
  add_short_sequences(d);
  const Value in = d.input(columns);
  int row = 0;
  for (Sample& sample : d.samples) {
    for (int i = 0; float& x : sample.inputs[0]) {
      const int column = i++ % columns;
      row += column == 0 ? 1 : 0;
      const int eights = 170 + row % 37 + ((column + row) % 28 != 0 ? 0 : x < 0 ? -1 : 1);
      x = static_cast<float>(row % 2 == 0 ? 8 * eights : -8 * eights);
    }
  }
  d.pass.output(read_by_product(d, d.pass.norm({.in = in, .weights = d.norm(columns)})));
  finish(d, type, kSmall);
}

// Norms that a product makes, and that its readers may finish. The product is in 8 bits or not, by turns.
void pending_norms(Draft& d, ByteType type, const NormStyle& style, int hidden, bool post_norm, Reach reach) {
  add_short_sequences(d);
  // A pooled tolerance comes from one outlier a sequence, so a few sequences would leave it to chance.
  d.sequences(std::vector(60, 1));
  Pass& p = d.pass;
  const Value narrow = d.input(64);
  const Value stream = d.input(hidden, kResidualStream);
  for (const std::string_view maker : {kKept, std::string_view("linear")}) {
    const NormWeights norm = d.norm(style, hidden, 4, 1e-6F);
    const Value x = p.linear({.name = maker,
                              .in = narrow,
                              .weights = {d.weights(hidden, 64)},
                              .residual = stream,
                              .norm = post_norm ? norm : NormWeights{}});
    const Value normed = post_norm ? x : p.norm({.in = x, .weights = norm});
    p.output(read_by_product(d, normed, 200));
    p.output(p.linear({.name = maker, .in = narrow, .weights = {d.weights(hidden, 64)}, .residual = x}));
    if (maker == kKept) continue;
    p.output(read_by_product(d, normed, 72, kKept));
    p.output(p.pool({normed}));
  }
  const Value embedded = p.embed({.words = d.embedding(hidden, 0).words, .norm = d.norm(style, hidden)});
  p.output(p.linear({.in = embedded, .weights = {d.weights(hidden, hidden)}, .residual = embedded}));
  finish(d, type, reach);
}

struct Block {
  int hidden = 0;
  int wide = 0;
  Activation activation = kGelu;
  bool gated = false;
  Reach reach = kThousands;
};

// The wide value is made in 16 bits, and then in 8.
void feed_forward(Draft& d, Scheme scheme, const Block& block) {
  add_short_sequences(d);
  const Value x = d.input(block.hidden);
  for (const std::string_view maker : {kKept, std::string_view("linear")}) {
    Linear up{.name = maker,
              .in = x,
              .weights = {d.weights(block.wide, block.hidden, 1.5F)},
              .activation = block.activation,
              .gated = block.gated};
    if (block.gated) up.weights.push_back(d.weights(block.wide, block.hidden));
    d.pass.output(d.pass.linear({.in = d.pass.linear(std::move(up)),
                                 .weights = {d.weights(block.hidden, block.wide)},
                                 .residual = x,
                                 .norm = d.norm(block.hidden)}));
  }
  finish(d, scheme.type, block.reach, scheme.scales);
}

// The second context is also an output.
void attention(Draft& d, ByteType type, int size, int heads, Reach reach) {
  d.sequences({1, 2, 3, 7, 17, 63, 65, reach == kSmall ? 30 : 140});
  Pass& p = d.pass;
  const auto [q, k, v] = d.input(3 * heads * size, {.deviation = 1.3F}).split<3>();
  const Value residual = d.input(128);
  for (const bool causal : {false, true}) {
    const Value context = p.attention({.q = q, .k = k, .v = v, .heads = heads, .causal = causal});
    p.output(p.linear({.in = context, .weights = {d.weights(128, q.columns)}, .residual = residual}));
    if (causal) p.output(context);
  }
  finish(d, type, reach);
}

}  // namespace

void add_byte_chain_cases(std::vector<Case>& cases) {
  const auto add = [&](Reach reach, const std::string& name, std::function<void(Draft&)> write) {
    cases.push_back({text("{}bytes_{}", reach == kSmall ? "small_" : "", name), std::move(write)});
  };
  const auto add_norms = [&](ByteType type, const NormStyle& style, int columns, Reach reach) {
    add(reach, text("{}_after_{}_{}", byte_type_name(type), style.name, columns),
        [=](Draft& d) { norms(d, type, style, columns, reach); });
  };
  add_norms(kInt8, kLayerNorm, 111, kSmall);
  add_norms(kFp8, kGemmaNorm, 128, kSmall);
  add_norms(kFp8, kRmsNorm, 111, kHundreds);
  add_norms(kInt8, kRmsNorm, 384, kThousands);
  add_norms(kInt8, kLayerNorm, 768, kThousands);
  add_norms(kFp8, kLayerNorm, 768, kThousands);
  add_norms(kInt8, kGemmaNorm, 1152, kThousands);
  add_norms(kFp8, kBareLayerNorm, 1152, kHundreds);
  add_norms(kInt8, kLayerNorm, 4304, kHundreds);
  add_norms(kFp8, kBiasedRmsNorm, 4304, kHundreds);
  for (const auto& [type, columns] : {std::pair{kInt8, 111}, {kInt8, 768}, {kFp8, 1152}, {kInt8, 4304}}) {
    add(kHundreds, text("{}_thousandfold_mean_{}", byte_type_name(type), columns),
        [type, columns](Draft& d) { thousandfold_mean(d, type, columns); });
  }

  const auto add_pending = [&](ByteType type, const NormStyle& style, int hidden, Reach reach) {
    for (const bool post : {true, false}) {
      add(reach, text("{}_folded_{}_{}_{}", byte_type_name(type), post ? "post" : "pre", style.name, hidden),
          [=](Draft& d) { pending_norms(d, type, style, hidden, post, reach); });
    }
  };
  add_pending(kInt8, kLayerNorm, 128, kSmall);
  add_pending(kInt8, kLayerNorm, 768, kThousands);
  add_pending(kFp8, kLayerNorm, 384, kThousands);
  add_pending(kInt8, kGemmaNorm, 384, kHundreds);
  add_pending(kFp8, kRmsNorm, 1024, kHundreds);

  for (const Block& block : {Block{64, 200, kGelu, false, kSmall},
                             {64, 136, kSilu, true, kSmall},
                             {384, 1536},
                             {128, 4304, kGeluTanh},
                             {256, 1152, kGelu, true},
                             {128, 2624, kSilu, true},
                             {72, 111, kRelu, false, kHundreds}}) {
    for (const Scheme scheme :
         {Scheme{kInt8, Scales::kBlock}, {kInt8, Scales::kCalibrated}, {kFp8, Scales::kCalibrated}}) {
      add(block.reach, text("{}_after_{}_{}", scheme.name(), block.gated ? "gate" : "activation", block.wide),
          [=](Draft& d) { feed_forward(d, scheme, block); });
    }
  }

  for (const ByteType type : {kInt8, kFp8}) {
    const auto add_attention = [&](int size, int heads, Reach reach) {
      add(reach, text("{}_after_attention_{}_heads_{}", byte_type_name(type), size, heads),
          [=](Draft& d) { attention(d, type, size, heads, reach); });
    };
    add_attention(32, 3, kSmall);
    add_attention(32, 12, kThousands);
    add_attention(64, 6, kThousands);
    add_attention(72, 3, kHundreds);
    add_attention(80, 4, kThousands);
    add_attention(128, 3, kThousands);
    add_attention(256, 1, kHundreds);
  }
}

}  // namespace fuseline::check
