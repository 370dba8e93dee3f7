#include "models/positions.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "base/status.h"

namespace fuseline {
namespace {

// In fp32 and in this order, since the edges of some buckets fall on whole distances.
int bucket_of(int length, int buckets, int max_distance) {
  const int exact = buckets / 2;
  if (length < exact) return length;
  const float share = std::log(static_cast<float>(length) / static_cast<float>(exact)) /
                      static_cast<float>(std::log(static_cast<double>(max_distance) / exact));
  return std::min(exact + static_cast<int>(share * static_cast<float>(buckets - exact)), buckets - 1);
}

float positive(const Config& value) {
  if (value.number() <= 0) value.invalid("above 0");
  return static_cast<float>(value.number());
}

}  // namespace

std::vector<float> rotary_frequencies(const Config& config, const RopeSettings& settings, int head_size) {
  const auto setting = [&](std::string_view key) {
    return settings.scaling[key].or_else(settings.parameters[key]);
  };
  const Config type = setting("rope_type").or_else(setting("type"));
  const bool linear = type.string_or("") == "linear";
  if (!linear && type.string_or("default") != "default") type.unsupported("default and linear rotation");
  const Config part = setting("partial_rotary_factor").or_else(config["partial_rotary_factor"]);
  if (part.number_or(1) != 1) part.unsupported("only 1");
  if (head_size % 2 != 0) config["head_dim"].invalid(text("even, and the heads have {} columns", head_size));

  const Config theta = setting("rope_theta").or_else(settings.theta);
  const float base = theta ? positive(theta) : static_cast<float>(settings.default_theta);
  const float factor = linear ? positive(setting("factor")) : 1;
  std::vector<float> frequencies(head_size / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] = 1 / std::pow(base, static_cast<float>(2 * i) / static_cast<float>(head_size)) / factor;
  }
  return frequencies;
}

bool has_window(const Config& config, const Shape& shape, size_t layer, bool otherwise) {
  const Config list = config["layer_types"];
  if (!list) return otherwise;
  const std::vector<Config> types = list.items();
  if (std::ssize(types) != shape.layers) list.invalid(text("a list of {}, one a layer", shape.layers));
  const std::string type = types[layer].string();
  if (type != kFullAttention && type != kSlidingAttention) {
    types[layer].unsupported(text("{} and {}", kFullAttention, kSlidingAttention));
  }
  return type == kSlidingAttention;
}

Tensor bias_by_distance(const Tensor& table, int buckets, int max_distance) {
  const std::vector<float> values = table.floats();
  const int64_t heads = table.columns;
  std::vector<float> bias;
  for (int64_t head = 0; head < heads; ++head) {
    for (int distance = -max_distance; distance <= max_distance; ++distance) {
      const int bucket =
          (distance > 0 ? buckets / 2 : 0) + bucket_of(std::abs(distance), buckets / 2, max_distance);
      bias.push_back(values[bucket * heads + head]);
    }
  }
  return Tensor::from(std::move(bias), heads, 2 * max_distance + 1);
}

Tensor bias_by_distance_back(const Tensor& table, int buckets, int max_distance) {
  const std::vector<float> values = table.floats();
  const int64_t heads = table.columns;
  std::vector<float> bias;
  for (int64_t head = 0; head < heads; ++head) {
    for (int distance = 0; distance <= max_distance; ++distance)
      bias.push_back(values[bucket_of(distance, buckets, max_distance) * heads + head]);
  }
  return Tensor::from(std::move(bias), heads, max_distance + 1);
}

}  // namespace fuseline
