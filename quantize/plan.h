// Which layers of a model run in 8 bits, and how. A plan holds nothing of the device that it was made on.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "models/model.h"
#include "quantize/summary.h"

namespace fuseline {

struct LayerPlan {
  std::string name;  // `ByteLayer::name`
  Quantization how;
};

struct PassPlan {
  PassSummary summary;
  std::vector<LayerPlan> layers;
};

struct Plan {
  ByteType type = ByteType::kInt8;
  std::string model;        // Its name, for messages alone.
  std::string fingerprint;  // See `fingerprint`.
  std::vector<PassPlan> passes;

  // Of all but the model's name.
  std::string checksum() const;
};

// The model's pass of that kind, or null.
Pass* pass_of(Model& model, Modality modality);

// Throws kDataLoss, having changed nothing, if the plan's layers are not the model's.
void apply_plan(const Plan& plan, Model& model);

// Throws kNotFound, kDataLoss for a damaged or edited file, and kUnsupported for a later format.
Plan read_plan(const std::filesystem::path& file);
// Readers see the whole file or none. Throws kUnavailable.
void write_plan(const Plan& plan, const std::filesystem::path& file);

}  // namespace fuseline
