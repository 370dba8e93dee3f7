// The instructions that join a wave's lanes.
#pragma once

#include "kernels/hip/emulator/waves.h"

namespace fuseline::emulator {

// c is the first word of `a` in the lane that the first word of `b` names.
void permute(Thread* wave);

// c += a * b, each of 16 x 16.
void mfma_f16(Thread* wave);
void mfma_bf16(Thread* wave);
void wmma_f16(Thread* wave);
void wmma_bf16(Thread* wave);

}  // namespace fuseline::emulator
