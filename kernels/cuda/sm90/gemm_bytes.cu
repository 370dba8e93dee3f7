// The GEMM's tile shapes for 8-bit operands.
#include "kernels/cuda/sm90/gemm_launch.cuh"

namespace fuseline::gpu::sm90 {
namespace {

// Rows, columns, consumers, cluster, team.
template <Finish kFinish, int... kParameters>
using Tile = GemmShape<Operands::kBytes, kFinish, kParameters...>;

template <Finish kFinish, typename... More>
void run_usual(const Launch& launch, const GemmArgs& args) {
  run_chosen<Tile<kFinish, 64, 64, 1, 1>, Tile<kFinish, 128, 128, 2, 2>, More...>(launch, args);
}

}  // namespace

void gemm_of_bytes(const Launch& launch, const GemmArgs& args) {
  if (args.in_bytes.kind == Scales::kBlock) {
    return run_chosen<GemmShape<Operands::kByteBlocks, Finish::kPlain, 64, 64, 1, 1>,
                      GemmShape<Operands::kByteBlocks, Finish::kPlain, 192, 128, 1, 2, 3>>(launch, args);
  }
  if (args.out_bytes) return run_to_bytes<Operands::kBytes>(launch, args);
  if (args.gated) return run_usual<Finish::kGated>(launch, args);
  if (args.rotary.head_size > 0)
    return run_usual<Finish::kRotary, Tile<Finish::kRotary, 64, 256, 2, 2>>(launch, args);
  run_usual<Finish::kPlain, Tile<Finish::kPlain, 128, 192, 2, 2>>(launch, args);
}

}  // namespace fuseline::gpu::sm90
