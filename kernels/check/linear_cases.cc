// One `Linear` at a time.
#include <array>
#include <utility>

#include "base/status.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

struct Product {
  int inputs = 0;
  int outputs = 0;
  Activation activation = Activation::kNone;
  bool residual = false;
  bool norm = false;
  bool bias = true;
  int parts = 1;
  DType stored = DType::kF32;
  Reach reach = Reach::kHundreds;
};

using enum Activation;
using enum Reach;

constexpr std::array kProducts{
    Product{.inputs = 64, .outputs = 192, .parts = 3, .reach = kSmall},
    Product{.inputs = 72, .outputs = 384, .activation = kGelu, .reach = kSmall},
    Product{.inputs = 384, .outputs = 384, .residual = true, .norm = true, .reach = kSmall},
    Product{.inputs = 588, .outputs = 10, .reach = kSmall},
    // MiniLM's and BERT's layers.
    Product{.inputs = 384, .outputs = 1152, .parts = 3, .reach = kThousands},
    Product{.inputs = 384, .outputs = 384, .residual = true, .norm = true, .reach = kThousands},
    Product{.inputs = 384, .outputs = 1536, .activation = kGelu, .reach = kThousands},
    Product{.inputs = 1536, .outputs = 384, .residual = true, .reach = kThousands},
    Product{.inputs = 768, .outputs = 2304, .parts = 3, .reach = kThousands},
    Product{.inputs = 768, .outputs = 768, .residual = true, .reach = kThousands},
    Product{.inputs = 768, .outputs = 3072, .activation = kGelu},
    Product{.inputs = 3072, .outputs = 768, .residual = true, .norm = true, .reach = kThousands},
    // Heads, and sizes that fill no tile.
    Product{.inputs = 768, .outputs = 2},
    Product{.inputs = 32, .outputs = 2, .activation = kTanh},
    Product{.inputs = 72, .outputs = 10, .reach = kThousands},
    Product{.inputs = 3072, .outputs = 10},
    Product{.inputs = 768, .outputs = 1000},
    Product{.inputs = 72, .outputs = 1000, .activation = kGelu, .residual = true, .reach = kThousands},
    Product{.inputs = 64, .outputs = 1000, .residual = true, .norm = true},
    Product{.inputs = 588, .outputs = 768},
    Product{.inputs = 32, .outputs = 2304, .reach = kThousands},
    Product{.inputs = 32, .outputs = 32, .residual = true, .norm = true},
    // The other options.
    Product{.inputs = 64, .outputs = 1536, .activation = kGeluTanh},
    Product{.inputs = 64, .outputs = 1152, .activation = kRelu},
    Product{.inputs = 384, .outputs = 384, .activation = kTanh},
    Product{.inputs = 64, .outputs = 1000, .activation = kSilu},
    Product{.inputs = 128, .outputs = 3072, .activation = kQuickGelu, .reach = kThousands},
    Product{.inputs = 64, .outputs = 768, .bias = false},
    Product{.inputs = 72, .outputs = 768, .norm = true},
    Product{.inputs = 64, .outputs = 384, .activation = kGelu, .residual = true, .norm = true},
    Product{.inputs = 72, .outputs = 384, .stored = DType::kF16},
    Product{.inputs = 72, .outputs = 384, .stored = DType::kBF16},
};

std::string name_of(const Product& product) {
  constexpr std::array kActivations{"", "_gelu", "_gelu_tanh", "_relu", "_tanh", "_silu", "_quick_gelu"};
  return text("{}linear_{}_to_{}{}{}{}{}{}", product.reach == kSmall ? "small_" : "", product.inputs,
              product.outputs, kActivations[static_cast<int>(product.activation)],
              product.residual ? "_residual" : "", product.norm ? "_norm" : "",
              product.bias ? "" : "_no_bias",
              product.stored == DType::kF32 ? "" : text("_stored_{}", dtype_name(product.stored)));
}

void write_product(const Product& product, Draft& d) {
  add_short_sequences(d);
  Linear op{.in = d.input(product.inputs), .activation = product.activation};
  for (int i = 0; i < product.parts; ++i) {
    // Large enough to reach an activation's tails.
    op.weights.push_back(d.weights(product.outputs / product.parts, product.inputs, 1.5F, product.stored));
    if (!product.bias) op.weights.back().bias = {};
  }
  if (product.residual) op.residual = d.input(product.outputs);
  if (product.norm) op.norm = d.norm(product.outputs);
  d.pass.output(d.pass.linear(std::move(op)));
  add_row_counts(d, product.reach);
}

void unequal_parts(Draft& d) {
  add_short_sequences(d);
  const Value all = d.pass.linear(
      {.in = d.input(64),
       .weights = {d.weights(256, 64), {.matrix = d.weights(72, 64).matrix}, d.weights(40, 64)}});
  d.pass.output(all.slice(256, 72));
  d.pass.output(all);
  add_row_counts(d, kHundreds);
}

void slices(Draft& d) {
  add_short_sequences(d);
  const Value wide = d.input(320);
  d.pass.output(d.pass.linear(
      {.in = wide.slice(64, 72), .weights = {d.weights(128, 72)}, .residual = wide.slice(192, 128)}));
  add_row_counts(d, kHundreds);
}

void positions(Draft& d, int period, int inputs, int outputs, bool norm, const std::vector<int>& sequences) {
  d.sequences({period, period, 2 * period});
  d.pass.output(d.pass.linear({.in = d.input(inputs),
                               .weights = {d.weights(outputs, inputs)},
                               .positions = d.tensor(period, outputs),
                               .norm = norm ? d.norm(outputs) : NormWeights{}}));
  d.batches_of_sequences(sequences);
}

// Rows count from the batch's start, so this is the one case whose samples cannot be rearranged.
void positions_across_sequences(Draft& d) {
  d.sequences({5, 130, 1, 64});
  d.pass.output(
      d.pass.linear({.in = d.input(32), .weights = {d.weights(64, 32)}, .positions = d.tensor(7, 64)}));
  d.batch_of_all();
}

void row_a_sequence(Draft& d) {
  d.sequences({1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 9});
  const Value in = d.input(384, {}, Rows::kSequences);
  const Value pooled = d.pass.linear({.in = in, .weights = {d.weights(384, 384)}, .activation = kTanh});
  d.pass.output(pooled);
  d.pass.output(d.pass.linear({.in = pooled, .weights = {d.weights(1000, 384)}}));
  d.pass.output(
      d.pass.linear({.in = pooled, .weights = {d.weights(384, 384)}, .residual = in, .norm = d.norm(384)}));
  d.batches_of_sequences({65, 1, 256, 8, 129, 17, 600});
}

// An activation must not overflow, or lose its sign, far from zero.
void far_tails(Draft& d) {
  add_short_sequences(d);
  const Value in = d.input(32, {.deviation = 100});
  for (const Activation activation : {kGelu, kGeluTanh, kTanh, kSilu, kQuickGelu}) {
    d.pass.output(d.pass.linear({.in = in, .weights = {d.weights(128, 32)}, .activation = activation}));
  }
  add_row_counts(d, kSmall);
}

}  // namespace

void add_linear_cases(std::vector<Case>& cases) {
  for (const Product& product : kProducts) {
    cases.push_back({name_of(product), [&product](Draft& d) { write_product(product, d); }});
  }
  cases.insert(cases.end(),
               {{"linear_unequal_parts", unequal_parts},
                {"linear_slices", slices},
                {"small_linear_positions", [](Draft& d) { positions(d, 17, 72, 64, false, {1, 9}); }},
                {"linear_positions", [](Draft& d) { positions(d, 197, 64, 768, false, {3, 1, 64, 8, 16}); }},
                {"linear_positions_norm", [](Draft& d) { positions(d, 50, 588, 384, true, {3, 1, 32}); }},
                {"linear_positions_across_sequences", positions_across_sequences},
                {"linear_row_a_sequence", row_a_sequence},
                {"linear_activation_tails", far_tails}});
}

}  // namespace fuseline::check
