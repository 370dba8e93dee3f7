// The ops that work on whole rows. Their contracts are in kernels/include.
#pragma once

#include "kernels/gpu/launch.h"
#include "kernels/gpu/moments.h"
#include "kernels/include/pool.h"

namespace fuseline::gpu {

constexpr int kWidestRow = 4096;

// fp32, padded to a multiple of kVector.
struct NormConstants {
  const float* gain = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
};

struct NormArgs {
  Matrix in;
  Matrix residual;  // Optional.
  Matrix out;       // May be `in`.
  NormConstants norm;
  LiveCount rows;
};
void norm(const Launch& launch, const NormArgs& args);

struct TokenEntry {
  int32_t id, position, type;
};

struct EmbedArgs {
  const TokenEntry* tokens = nullptr;
  Matrix words;
  Matrix positions;
  Matrix types;  // Optional.
  Matrix out;
  NormConstants norm;
  LiveCount rows;
};
void embed(const Launch& launch, const EmbedArgs& args);

struct SequenceEntry {
  int32_t first_row, length, normalize;
};

struct PoolArgs {
  const SequenceEntry* entries = nullptr;
  Matrix in;
  RowMoments moments;  // Optional, and not with kMax: `norm` is pending on `in`.
  NormConstants norm;
  bool row_a_sequence = false;
  Pooling pooling = Pooling::kMean;
  bool normalize = false;
  Matrix out;
  float* floats = nullptr;  // Optional: the result again, dense and unrounded.
  LiveCount sequences;
};
void pool(const Launch& launch, const PoolArgs& args);

// Copies a matrix of any width to dense fp32.
struct WidenArgs {
  Matrix in;
  float* out = nullptr;
  LiveCount rows;
};
void widen(const Launch& launch, const WidenArgs& args);

}  // namespace fuseline::gpu
