// How attention learns where tokens stand: rotation, windows, and a bias by distance.
#pragma once

#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "models/config.h"
#include "models/shape.h"

namespace fuseline {

// Transformers 5 has all of it in `parameters`. Earlier versions wrote the other two.
struct RopeSettings {
  Config parameters;  // rope_parameters, or its entry for one type of layer.
  Config scaling;     // rope_scaling
  Config theta;
  double default_theta = 10000;
};

// For `Rotary`. Throws kUnsupported for any scaling but a linear one.
std::vector<float> rotary_frequencies(const Config& config, const RopeSettings& settings, int head_size);

inline constexpr std::string_view kFullAttention = "full_attention";
inline constexpr std::string_view kSlidingAttention = "sliding_attention";

// Whether `layer_types` gives that layer a window. Older configs have no such list, and get `otherwise`.
bool has_window(const Config& config, const Shape& shape, size_t layer, bool otherwise);

// `Attention::bias` from T5's table, [buckets or more, heads]. Each direction has half the buckets: half of
// those hold one distance each, and the others ever wider ranges, up to `max_distance`.
Tensor bias_by_distance(const Tensor& table, int buckets, int max_distance);
// `CachedAttention::bias` from a decoder's table, whose buckets all look back.
Tensor bias_by_distance_back(const Tensor& table, int buckets, int max_distance);

}  // namespace fuseline
