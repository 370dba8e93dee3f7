// The GEMM for 8-bit operands.
#include "kernels/cuda/sm80/gemm_launch.cuh"

namespace fuseline::gpu::sm80 {

void gemm_of_bytes(const Launch& launch, const GemmArgs& args) {
  if (args.in_bytes.kind != Scales::kBlock) return run_finish<Operands::kBytes>(launch, args);
  using Small = GemmShape<Operands::kByteBlocks, Finish::kPlain, 64, 64, 128, 3>;
  using Middling = GemmShape<Operands::kByteBlocks, Finish::kPlain, 128, 64, 128, 2>;
  using Large = GemmShape<Operands::kByteBlocks, Finish::kPlain, 128, 128, 128, 3>;
  run_chosen<Variant<Small, 16>, Variant<Small, 32>, Variant<Small>, Variant<Middling>, Variant<Large>>(
      launch, args);
}

}  // namespace fuseline::gpu::sm80
