// Turns a case's products into 8-bit ones.
#pragma once

#include <functional>
#include <optional>

#include "kernels/check/problem.h"

namespace fuseline::check {

// A `Linear` step's kind of scales, or nothing to leave it as it is.
using ChooseScales = std::function<std::optional<Scales>(const Step&)>;

// Call it last. Factors and offsets are random, but suit what the samples feed each step, and a calibrated
// input is clipped a little. Every `Input` is first rounded to numbers that fp16 and bf16 both hold, so its
// bytes are the same on every back end.
void quantize(Draft& draft, ByteType type, const ChooseScales& choose);

// Those that the kernel which makes the step's input can measure.
Scales fused_scales(const Pass& pass, const Step& step, ByteType type);

}  // namespace fuseline::check
