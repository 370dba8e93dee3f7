// One `Linear` at a time, with a gate or with rotary positions.
#include <array>
#include <bit>
#include <cmath>

#include "base/status.h"
#include "kernels/check/cases.h"

namespace fuseline::check {
namespace {

using enum Activation;
using enum Reach;

struct Gate {
  int inputs = 0;
  int outputs = 0;
  Activation activation = kSilu;
  bool bias = false;
  Reach reach = kHundreds;
};

constexpr std::array kGates{
    Gate{.inputs = 64, .outputs = 72, .bias = true, .reach = kSmall},
    Gate{.inputs = 768, .outputs = 1152, .activation = kGelu, .reach = kThousands},
    Gate{.inputs = 128, .outputs = 2624, .activation = kGeluTanh, .bias = true, .reach = kThousands},
    Gate{.inputs = 1024, .outputs = 3072, .reach = kThousands},
    Gate{.inputs = 384, .outputs = 72, .activation = kRelu, .bias = true, .reach = kThousands},
    Gate{.inputs = 72, .outputs = 1000, .activation = kQuickGelu, .bias = true},
    Gate{.inputs = 32, .outputs = 37, .activation = kNone, .bias = true},
};

void write_gate(const Gate& gate, Draft& d) {
  add_short_sequences(d);
  Linear op{.in = d.input(gate.inputs), .activation = gate.activation, .gated = true};
  for (const float gain : {1.5F, 1.0F}) {
    op.weights.push_back(d.weights(gate.outputs, gate.inputs, gain));
    if (!gate.bias) op.weights.back().bias = {};
  }
  d.pass.output(d.pass.linear(std::move(op)));
  add_row_counts(d, gate.reach);
}

void write_rotary(Draft& d, int inputs, const Projection& projection) {
  d.optional = !std::has_single_bit(static_cast<unsigned>(projection.size)) ||
               projection.size < (projection.head_norm ? 64 : 32);
  for (const Value part : project(d, d.input(inputs), projection)) d.pass.output(part);
}

}  // namespace

std::array<Value, 3> project(Draft& d, Value in, const Projection& projection) {
  const int queries = projection.heads * projection.size;
  const int keys = projection.key_heads * projection.size;
  Linear op{.in = in,
            .weights = {d.weights(queries, in.columns, 1.3F), d.weights(keys, in.columns, 1.3F),
                        d.weights(keys, in.columns)}};
  for (int i = 0; i < projection.size / 2; ++i) {
    op.rotary.frequencies.push_back(
        static_cast<float>(std::pow(projection.base, -2.0 * i / projection.size)));
  }
  if (projection.head_norm) {
    // The epsilon counts, so the heads' scale before their norm does too.
    for (NormWeights* norm : {&op.rotary.query_norm, &op.rotary.key_norm})
      *norm = d.norm(*projection.head_norm, projection.size, 3, 0.25F);
    op.weights[0].bias = op.weights[1].bias = {};
  }
  const Value all = d.pass.linear(std::move(op));
  return {all.slice(0, queries), all.slice(queries, keys), all.slice(queries + keys, keys)};
}

void add_gate_and_rotary_cases(std::vector<Case>& cases) {
  for (const Gate& gate : kGates) {
    cases.push_back({text("{}gate_{}_to_{}", gate.reach == kSmall ? "small_" : "", gate.inputs, gate.outputs),
                     [&gate](Draft& d) { write_gate(gate, d); }});
  }
  const auto name = [](const Projection& p) {
    return text("rotary_{}_heads_{}_{}{}{}", p.size, p.heads, p.key_heads, p.head_norm ? "_" : "",
                p.head_norm ? p.head_norm->name : "");
  };
  const auto add = [&](int inputs, const Projection& projection, Reach reach) {
    cases.push_back({(reach == kSmall ? "small_" : "") + name(projection), [=](Draft& d) {
                       add_short_sequences(d);
                       d.sequences({70});
                       write_rotary(d, inputs, projection);
                       add_row_counts(d, reach);
                     }});
  };
  add(64, {32, 2, 1}, kSmall);
  add(64, {128, 2, 1, kRmsNorm}, kSmall);
  // Odd head counts put the edges between Q, K and V inside a tile.
  add(72, {32, 3, 1}, kThousands);
  add(384, {32, 12, 12}, kThousands);
  add(768, {64, 12, 12}, kThousands);
  add(128, {64, 14, 2}, kThousands);
  add(128, {64, 9, 3, kRmsNorm}, kThousands);
  add(72, {64, 1, 1, kGemmaNorm}, kHundreds);
  add(128, {128, 5, 1}, kThousands);
  add(512, {128, 16, 8, kRmsNorm}, kThousands);
  add(128, {256, 2, 1}, kThousands);
  add(768, {256, 3, 1, kGemmaNorm}, kThousands);
  add(64, {80, 4, 2}, kHundreds);
  add(32, {6, 3, 1, kRmsNorm}, kHundreds);

  // Angles of thousands of radians, where a hardware sine is no longer exact enough.
  for (const Projection& projection :
       {Projection{32, 1, 1}, {64, 1, 1, {}, 160000}, {128, 1, 1, kRmsNorm, 1e6}, {256, 1, 1, kGemmaNorm}}) {
    cases.push_back({name(projection) + "_8192_places", [=](Draft& d) {
                       d.sequences({8192, 3});
                       write_rotary(d, 32, projection);
                       d.batches = {{0}, {1, 0, 1, 0}};
                     }});
  }
}

}  // namespace fuseline::check
