// `Conv` as an implicit GEMM: a row of the product is an output pixel, and its columns are the input's
// channels under each of the kernel's taps. They are gathered as they are copied, so no such matrix exists in
// memory.
#pragma once

#include "base/status.h"
#include "kernels/gpu/gemm_question.h"
#include "kernels/include/conv.h"
#include "kernels/token_bucket.h"

namespace fuseline::gpu {

// `in.columns` counts the product's: for each tap, line after line, the channels and then zeros up to a whole
// vector. The rows are those of one picture.
struct ConvArgs : GemmArgs {
  int channels = 0;
  PictureSize size;  // Of the input, before any upsampling.
  int out_width = 0;
  ConvAxis across, down;
  bool upsamples = false;
  int pictures = 1;  // Of one size, one after another.

  int out_height() const { return rows.most / out_width; }
  void skip(int64_t count) {
    in = from_row(in, count * size.pixels());
    residual = from_row(residual, count * rows.most);
    out = from_row(out, count * rows.most);
  }
};

// Then a float finds a column's tap exactly.
constexpr int64_t kMostConvColumns = 1 << 22;

constexpr int64_t conv_columns(int channels, int64_t taps) { return round_up(channels, kVector) * taps; }

// Such as "conv taps=3x3 stride=1x1 n=128 k=1152 epilogue=residual", by the bucket of its input's pixels.
inline tuning::Question gemm_question(const ConvArgs& args, std::string_view kernel = "conv") {
  const std::string product = gemm_question(static_cast<const GemmArgs&>(args)).problem;
  return {.problem = text("{}{} taps={}x{} stride={}x{}{}", kernel, args.upsamples ? "-upsampled" : "",
                          args.across.size, args.down.size, args.across.stride, args.down.stride,
                          product.substr(product.find(" n="))),
          .length = token_bucket(static_cast<int>(args.size.pixels()) * args.pictures, INT32_MAX)};
}

// Not on AMD's path.
void conv(const Launch& launch, const ConvArgs& args);

}  // namespace fuseline::gpu
