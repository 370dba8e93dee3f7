#include "quantize/plan.h"

#include <algorithm>

#include "base/status.h"
#include "quantize/digest.h"
#include "quantize/layers.h"

namespace fuseline {

std::string Plan::checksum() const {
  Digest digest;
  digest.add(type, fingerprint);
  for (const auto& [summary, layers] : passes) {
    const Accuracy& accuracy = summary.accuracy;
    digest.add(summary.modality, summary.share);
    digest.add(accuracy.mean, accuracy.least, accuracy.standard_error, accuracy.samples);
    for (const std::string& name : summary.kept) digest.add(name);
    for (const auto& [name, how] : layers) digest.add(name, how.scales, how.factors, how.offsets);
  }
  return digest.hex();
}

Pass* pass_of(Model& model, Modality modality) {
  if (modality == Modality::kText) return model.text ? &model.text->pass : nullptr;
  return model.image ? &model.image->pass : nullptr;
}

void apply_plan(const Plan& plan, Model& model) {
  Model planned = model;
  for (const auto& [summary, layers] : plan.passes) {
    Pass* pass = pass_of(planned, summary.modality);
    const std::vector<ByteLayer> own = pass != nullptr ? byte_layers(*pass) : std::vector<ByteLayer>();
    for (const auto& [name, how] : layers) {
      const auto layer = std::ranges::find(own, name, &ByteLayer::name);
      if (layer == own.end())
        fail(Code::kDataLoss, "the model has no {} layer {}", modality_name(summary.modality), name);
      pass->quantize(layer->step, how);
    }
  }
  model = std::move(planned);
}

}  // namespace fuseline
