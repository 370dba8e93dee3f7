// The GEMM for 16-bit operands.
#include "kernels/cuda/sm80/gemm_launch.cuh"

namespace fuseline::gpu::sm80 {

void gemm(const Launch& launch, const GemmArgs& args) { run_finish<Operands::kHalves>(launch, args); }

}  // namespace fuseline::gpu::sm80
