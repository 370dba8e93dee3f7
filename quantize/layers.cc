#include "quantize/layers.h"

#include <algorithm>
#include <array>
#include <string_view>

#include "base/status.h"
#include "quantize/smoothing.h"

namespace fuseline {
namespace {

struct LayerKind {
  std::string_view step_name;
  std::string_view name;
  bool after_attention = false;
};

constexpr auto kLayerKinds = std::to_array<LayerKind>({
    {"linear_qkv", "qkv", false},
    {"linear_kv", "kv", false},
    {"linear_out", "out", true},
    {"linear_up", "up", true},
    {"linear_down", "down", true},
});

}  // namespace

std::vector<ByteLayer> byte_layers(const Pass& pass) {
  const std::vector<bool> optional = pass.optional_steps();
  std::vector<ByteLayer> layers;
  double all_weights = 0;
  int attentions = 0;
  for (const Step& step : pass.steps()) {
    if (optional[step.out.id]) continue;
    if (std::holds_alternative<Attention>(step.op)) ++attentions;
    const auto* linear = std::get_if<Linear>(&step.op);
    if (linear == nullptr || linear->in.rows != Rows::kTokens) continue;
    double weights = 0;
    for (const LinearWeights& part : linear->weights) weights += static_cast<double>(part.matrix.size());
    all_weights += weights;
    const auto* kind = std::ranges::find(kLayerKinds, step.name, &LayerKind::step_name);
    if (kind == kLayerKinds.end()) continue;
    const int block = attentions - (kind->after_attention ? 1 : 0);
    layers.push_back({text("{}.{}", block, kind->name), step.out.id, weights});
  }
  for (ByteLayer& layer : layers) layer.share /= all_weights;
  return layers;
}

Scales scales_for(const Pass& pass, int step, ByteType type) {
  const Op& maker = pass.steps()[std::get<Linear>(pass.steps()[step].op).in.id].op;
  if (std::holds_alternative<Attention>(maker)) return Scales::kCalibrated;
  const auto* product = std::get_if<Linear>(&maker);
  if (product == nullptr || product->norm || (product->activation == Activation::kNone && !product->gated))
    return Scales::kToken;
  return type == ByteType::kInt8 ? Scales::kBlock : Scales::kCalibrated;
}

void quantize_layers(Pass& pass, ByteType type, std::span<const std::string> kept) {
  const std::vector<ByteLayer> layers = byte_layers(pass);
  for (const std::string& name : kept) {
    if (std::ranges::find(layers, name, &ByteLayer::name) == layers.end())
      fail(Code::kInvalidArgument, "the model has no layer \"{}\"; their names are like 0.qkv or 9.down",
           name);
  }
  for (const ByteLayer& layer : layers) {
    if (std::ranges::find(kept, layer.name) != kept.end()) continue;
    const auto& op = std::get<Linear>(pass.steps()[layer.step].op);
    pass.quantize(layer.step, smooth(op, ColumnStatistics::standard_normal(op.in.columns), type,
                                     scales_for(pass, layer.step, type)));
  }
}

}  // namespace fuseline
