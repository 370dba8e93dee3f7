// `Conv` as an implicit GEMM: a row of the product is an output pixel, and its columns are the input's
// channels under each of the kernel's taps. They are gathered as they are copied, so no such matrix exists in
// memory.
#pragma once

#include "base/status.h"
#include "kernels/gpu/gemm_question.h"
#include "kernels/include/conv.h"

namespace fuseline::gpu {

// For one picture. `in.columns` counts the product's: for each tap, line after line, the channels and then
// zeros up to a whole vector.
struct ConvArgs : GemmArgs {
  int channels = 0;
  PictureSize size;  // Of the input, before any upsampling.
  int out_width = 0;
  ConvAxis across, down;
  bool upsamples = false;
};

// Then a float finds a column's tap exactly.
constexpr int64_t kMostConvColumns = 1 << 22;

constexpr int64_t conv_columns(int channels, int64_t taps) { return round_up(channels, kVector) * taps; }

// Such as "conv taps=3x3 stride=1x1 n=128 k=1152 epilogue=residual", by its output's pixels.
inline tuning::Question gemm_question(const ConvArgs& args) {
  tuning::Question question = gemm_question(static_cast<const GemmArgs&>(args));
  question.problem.replace(0, question.problem.find(" n="),
                           text("conv taps={}x{} stride={}x{}", args.across.size, args.down.size,
                                args.across.stride, args.down.stride));
  return question;
}

// Not on AMD's path.
void conv(const Launch& launch, const ConvArgs& args);

}  // namespace fuseline::gpu
