// The one table of cases that checks every back end.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kernels/check/problem.h"
#include "kernels/include/backend.h"

namespace fuseline::check {

struct Case {
  // Letters, digits and underscores. Those that start with "small_" reach every op in a few hundred rows,
  // which suits a sanitizer. "bytes_" then marks those with 8-bit products.
  std::string name;
  std::function<void(Draft&)> write;

  Problem problem() const;
  // The 8-bit type that it needs and the device lacks, if any.
  std::optional<ByteType> lacks(const DeviceInfo& device) const;
};

const std::vector<Case>& all_cases();

// The table's parts.
void add_linear_cases(std::vector<Case>& cases);
void add_gate_and_rotary_cases(std::vector<Case>& cases);
void add_attention_cases(std::vector<Case>& cases);
void add_row_cases(std::vector<Case>& cases);
void add_crop_cases(std::vector<Case>& cases);
void add_norm_kind_cases(std::vector<Case>& cases);
void add_chain_cases(std::vector<Case>& cases);
void add_layer_cases(std::vector<Case>& cases);
void add_byte_cases(std::vector<Case>& cases);  // It copies some of those above.
void add_byte_chain_cases(std::vector<Case>& cases);
void add_picture_cases(std::vector<Case>& cases);
void add_generation_cases(std::vector<Case>& cases);

struct Scheme {
  ByteType type = ByteType::kInt8;
  Scales scales = Scales::kToken;

  std::string name() const;  // "int8_token"
};

inline constexpr std::array kPoolings{
    Pooling::kMean,        Pooling::kFirst, Pooling::kLast, Pooling::kMax, Pooling::kSumOverRootLength,
    Pooling::kWeightedMean};

// Short samples, from which a batch of any number of tokens can be made.
void add_short_sequences(Draft& draft);

// Batches whose token counts lie around the tile sizes of every back end, out of order. `kThousands` adds
// those at which a GPU changes its kernels, and its blocks take several tiles each.
enum class Reach : uint8_t { kSmall, kHundreds, kThousands };
void add_row_counts(Draft& draft, Reach reach);

// A narrow decoder with these heads and this vocabulary.
void write_decoder_for(Draft& draft, const CacheShape& cache);
// One with every kind of layer that Stable Diffusion's has, on small pictures.
void write_autoencoder_to_check(Draft& draft);

struct Projection {
  int size = 0;  // Of a head.
  int heads = 0;
  int key_heads = 0;
  std::optional<NormStyle> head_norm;
  double base = 10000;  // Of the frequencies.
};

// Appends a `Linear` with rotary positions, and returns its Q, K and V.
std::array<Value, 3> project(Draft& draft, Value in, const Projection& projection);

}  // namespace fuseline::check
