// A GEMM as the tuning database knows it, on every path.
#pragma once

#include <string>

#include "kernels/gpu/gemm.h"

namespace fuseline::gpu {

// fp16 and bf16 take the same time, so they share their entries.
inline std::string type_key(const ByteRows& rows) {
  if (!rows) return "16-bit";
  return std::string(byte_type_name(rows.type)) + (rows.kind == Scales::kBlock ? "-blocks" : "");
}

// Such as "gemm in=16-bit out=16-bit n=768 k=3072 epilogue=residual", by its rows.
inline tuning::Question gemm_question(const GemmArgs& args) {
  std::string epilogue;
  const auto add = [&](bool wanted, const std::string& part) {
    if (wanted) epilogue += (epilogue.empty() ? "" : "+") + part;
  };
  add(args.gated, "gate");
  add(!args.gated && args.activation != Activation::kNone, "activation");
  add(args.rotary.normed, "norm" + std::to_string(args.rotary.head_size));
  add(args.rotary.head_size > 0, "rotary");
  add(args.residual.data != nullptr, "residual");
  add(epilogue.empty(), "bias");
  return {.problem = "gemm in=" + type_key(args.in_bytes) + " out=" + type_key(args.out_bytes) +
                     " n=" + std::to_string(args.products) + " k=" + std::to_string(args.in.columns) +
                     " epilogue=" + epilogue,
          .length = args.likely_rows};
}

}  // namespace fuseline::gpu
