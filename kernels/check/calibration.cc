#include "kernels/check/calibration.h"

#include <algorithm>
#include <cmath>

#include "kernels/reference/ops.h"

namespace fuseline::check {
namespace {

void round_to(DType type, std::vector<float>& values) {
  std::vector<uint16_t> bits(values.size());
  from_floats(type, values.data(), bits.data(), values.size());
  to_floats(type, bits.data(), values.data(), values.size());
}

// `in` is a dense matrix.
void calibrate(Draft& d, Quantization& how, const std::vector<float>& in, int columns) {
  const size_t rows = in.size() / columns;
  const std::vector<float> stretches = d.tensor(1, columns, {.deviation = 0.3F}).floats();
  const std::vector<float> shifts = d.tensor(1, columns, {.deviation = 0.3F}).floats();
  float peak = kLeastPeak;
  for (int c = 0; c < columns; ++c) {
    float size = 0.01F;  // The column's mean magnitude.
    for (size_t r = 0; r < rows; ++r) size += std::fabs(in[r * columns + c]) / static_cast<float>(rows);
    const float factor = how.factors.emplace_back(std::exp(stretches[c]) / std::sqrt(size));
    const float offset = how.offsets.emplace_back(shifts[c] * size * factor);
    for (size_t r = 0; r < rows; ++r) peak = std::max(peak, std::fabs(in[r * columns + c] * factor + offset));
  }
  // A measured scale must make up for any range.
  const float range = how.scales == Scales::kCalibrated ? 1.3F * top_of(how.type) : 20;
  for (float& factor : how.factors) factor *= range / peak;
  for (float& offset : how.offsets) offset *= range / peak;
}

}  // namespace

void quantize(Draft& draft, ByteType type, const ChooseScales& choose) {
  for (Sample& sample : draft.samples) {
    for (std::vector<float>& input : sample.inputs) {
      for (const DType narrow : {DType::kBF16, DType::kF16}) round_to(narrow, input);
    }
  }
  const Picks all = draft.all();
  const OwnedBatch owned(draft, all);
  const Batch batch = owned.view();
  reference::Evaluation evaluation(batch, BatchRules(draft.pass, room_for(draft, all)).check(batch),
                                   DType::kF32, 1);

  const std::vector<Step>& steps = draft.pass.steps();
  int evaluated = 0;
  for (const Step& step : steps) {
    const auto* op = std::get_if<Linear>(&step.op);
    const std::optional<Scales> scales = op != nullptr ? choose(step) : std::nullopt;
    if (!scales) continue;
    while (evaluated <= op->in.id) evaluation.run(steps[evaluated++]);
    Quantization how{.type = type, .scales = *scales};
    calibrate(draft, how, evaluation.read(op->in), op->in.columns);
    draft.pass.quantize(step.out.id, std::move(how));
  }
}

Scales fused_scales(const Pass& pass, const Step& step, ByteType type) {
  const Op& maker = pass.steps()[std::get<Linear>(step.op).in.id].op;
  if (std::holds_alternative<Attention>(maker)) return Scales::kCalibrated;
  const auto* product = std::get_if<Linear>(&maker);
  if (product == nullptr || product->norm || product->activation == Activation::kNone) return Scales::kToken;
  return type == ByteType::kInt8 ? Scales::kBlock : Scales::kCalibrated;
}

}  // namespace fuseline::check
