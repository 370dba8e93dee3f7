// The ops that work on whole rows. Their contracts are in kernels/include.
#pragma once

#include "kernels/gpu/bytes.h"
#include "kernels/gpu/moments.h"
#include "kernels/include/pool.h"

namespace fuseline::gpu {

constexpr int kWidestRow = 16384;
constexpr int kWidestPooledRow = 8192;  // For a result that is normalised.

// Absent without a gain.
struct NormConstants {
  const float* gain = nullptr;
  const float* bias = nullptr;  // Optional.
  float epsilon = 0;
  bool subtracts_mean = true;
};

struct NormArgs {
  Matrix in;
  Matrix residual;      // Optional.
  Matrix sum;           // Optional.
  Matrix out;           // May be `in`. Optional with `bytes`.
  Quantizer bytes;      // Optional.
  NormConstants inner;  // Optional.
  NormConstants norm;   // Optional.
  // Optional, with nothing but `in`, `norm` and `bytes`. See `RowMoments`.
  float2* merged_moments = nullptr;
  LiveCount rows;
};
void norm(const Launch& launch, const NormArgs& args);

// See `AddRmsNorm`.
struct AddRmsNormArgs {
  Matrix x, residual, gain;
  float gain_offset = 0;
  float epsilon = 0;
  int rows = 0;
};
void add_rms_norm(const Launch& launch, const AddRmsNormArgs& args);

struct TokenEntry {
  int32_t id, position, type;  // Rows of the tables.
  int32_t place;               // In its sequence.
};

struct EmbedArgs {
  const TokenEntry* tokens = nullptr;
  Matrix words;
  Matrix positions;  // Optional.
  Matrix types;      // Optional.
  Matrix out;
  float scale = 1;
  NormConstants norm;  // Optional.
  LiveCount rows;
};
void embed(const Launch& launch, const EmbedArgs& args);

struct SequenceEntry {
  int32_t first_row, length, normalize, prompt_rows;
};

struct PoolArgs {
  const SequenceEntry* entries = nullptr;
  Matrix in;
  RowMoments moments;  // Optional, and not with kMax: `norm` is pending on `in`.
  NormConstants norm;
  bool row_a_sequence = false;
  Pooling pooling = Pooling::kMean;
  bool normalize = false;
  bool skips_prompt = false;
  Matrix out;
  int first_column = 0;     // Of this result in `out`.
  float* floats = nullptr;  // Optional: `out` again, dense and unrounded.
  LiveCount sequences;
};
void pool(const Launch& launch, const PoolArgs& args);

// Copies a matrix of any width to dense fp32.
struct WidenArgs {
  Matrix in;
  RowMoments moments;  // Optional: `norm` is pending on `in`.
  NormConstants norm;
  float* out = nullptr;
  LiveCount rows;
};
void widen(const Launch& launch, const WidenArgs& args);

}  // namespace fuseline::gpu
