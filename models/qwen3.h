// The layers of Qwen3, which Gemma 3 names and shapes alike.
#pragma once

#include <string>
#include <vector>

#include "models/family.h"

namespace fuseline {

inline constexpr ShapeKeys kQwen3Keys = {
    .key_heads = "num_key_value_heads", .head_size = "head_dim", .epsilon = "rms_norm_eps"};

// With a gate, no biases, and a norm on each head of the queries and keys. The caller adds the frequencies.
std::vector<Layer> read_qwen3_layers(Draft& draft, const Shape& shape, const std::string& feed_forward_norm);

}  // namespace fuseline
