// Makes a pass's plan, by running samples through it with and without 8 bits.
#pragma once

#include <cstdint>
#include <stop_token>
#include <vector>

#include "kernels/include/backend.h"
#include "quantize/measure.h"
#include "quantize/plan.h"

namespace fuseline {

// Part of a cached plan's key. Raise it when the same samples should give another plan.
constexpr int kPlannerVersion = 1;

// An input of a pass, with what a `Sequence` only points to.
struct Sample {
  int rows = 0;
  std::vector<int32_t> ids;
  std::vector<int32_t> type_ids;
  int prompt_rows = 0;
  std::vector<uint8_t> pixels;  // Already resized.
};

// Neither is empty, and none is in both.
struct Samples {
  std::vector<Sample> statistics;  // What the factors come from.
  std::vector<Sample> checks;      // What accuracy is measured on. Estimates use the first of them.
};

struct PlannerOptions {
  ByteType type = ByteType::kInt8;
  DType precision = DType::kF32;  // Of everything else, and of the pass that it is compared with.
  double min_cosine = 0;
  std::stop_token stop;
};

// It may miss the limit, as `choose_layers` says. The back end's arena grows to hold every layer's input at
// once, so lend one that is closed afterwards. Throws kCancelled, and kDataLoss if the pass itself gives
// numbers that are not finite.
PassPlan plan_layers(const Model& model, Modality modality, const Samples& samples, Backend& backend,
                     const PlannerOptions& options);

}  // namespace fuseline
