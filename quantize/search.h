// Chooses the layers to keep out of 8 bits, with few runs of the model: each has to pack all its weights.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "quantize/layers.h"
#include "quantize/summary.h"

namespace fuseline {

// A plan with less of the work in 8 bits would be one in name only.
constexpr double kLeastShare = 0.2;

// For each layer, whether it is in 8 bits.
using Selection = std::vector<bool>;

struct Trials {
  std::function<double(const Selection&)> estimate;  // 1 - the mean cosine, on a few samples.
  std::function<Accuracy(const Selection&)> check;   // On all of them.
};

struct Choice {
  Selection selection;
  double share = 0;
  Accuracy accuracy;
};

// Takes every layer if that meets the limit, which needs one check. Otherwise it relies on the layers' errors
// being independent, so that they add up. At most 17 estimates trace them to groups of layers, halving the
// worst group each time, and a few checks find how many to keep of those with the most error for their work.
//
// If nothing with `kLeastShare` meets the limit, the result is the smallest such choice, which misses it.
Choice choose_layers(std::span<const ByteLayer> layers, double min_cosine, const Trials& trials);

}  // namespace fuseline
