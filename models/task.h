// What a model does, and to what.
#pragma once

#include <cstdint>

namespace fuseline {

enum class Task : uint8_t { kEmbed, kClassify, kRerank, kTag, kGenerate, kEncodeImage, kDecodeLatents };
enum class Modality : uint8_t { kText, kImage };

// What the first output of a model's passes holds.
enum class Output : uint8_t {
  kVector,       // [sequences, width], normalised where `Sequence::normalize` asks.
  kSparse,       // [sequences, vocabulary]: each token's largest logit, for `Model::sparse_weight`.
  kLogits,       // [sequences, labels]
  kTokenLogits,  // [tokens, labels]
};

}  // namespace fuseline
