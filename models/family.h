// What a family of models provides. Each has a file of its own, and families.cc lists them.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/include/pass.h"
#include "models/config.h"
#include "models/encoder.h"
#include "models/generator.h"
#include "models/sentence_modules.h"
#include "models/text_rules.h"
#include "models/weights.h"

namespace fuseline {

// A pass that is being recorded, and what it is recorded from.
struct Draft {
  Config config;     // config.json
  Config processor;  // preprocessor_config.json, for images.
  Weights& weights;
  const SentenceModules& modules;

  Pass pass;
  TextRules rules;  // A family adds what it alone knows.

  // Records the embedding of tokens, and notes the sizes of its tables. Without a table of positions an input
  // may be as long as `max_position_embeddings`, or else `positions`.
  Value embed(Embed op, int positions = 0);
};

struct Family {
  using ReadEncoder = Encoder (*)(Draft&);
  using ReadHead = Value (*)(Draft&, const Encoder&);

  std::vector<std::string_view> model_types;
  // What the names of its classes start with: "Bert" for BertModel and BertForMaskedLM.
  std::vector<std::string_view> class_stems;
  // What a class with a head puts before the names of the encoder's tensors. It is dropped.
  std::string_view tensor_prefix;
  std::string (*rename)(std::string stored) = nullptr;  // Any further changes to those names.
  // Every tensor whose name starts with one of these must be read. Heads for pretraining may stay unread.
  std::vector<std::string_view> layer_prefixes;
  bool overflows_fp16 = false;

  // One or both. A family with both pools and projects by itself, and its encoders give [sequences, width].
  ReadEncoder text_encoder = nullptr;
  ReadEncoder image_encoder = nullptr;
  Pooling pooling = Pooling::kMean;  // For a folder that names none.

  // Each is optional.
  ReadHead sequence_head = nullptr;     // [sequences, labels]
  ReadHead token_head = nullptr;        // [tokens, labels]
  ReadHead masked_word_head = nullptr;  // [tokens, vocabulary]
  ReadHead next_word_head = nullptr;    // [sequences, 1]: how much likelier "yes" is to follow than "no".

  // Optional. It gives nothing for a checkpoint that cannot generate.
  std::optional<Generator> (*generator)(Draft&) = nullptr;
};

// By `model_type`. Throws kUnsupported, with the list.
Family family_of(const Config& config);

Family bert_family();
Family clip_family();
Family dinov2_family();
Family distilbert_family();
Family gemma3_family();
Family modernbert_family();
Family mpnet_family();
Family qwen3_family();
Family roberta_family();
Family siglip_family();
Family t5_family();
Family vit_family();

}  // namespace fuseline
