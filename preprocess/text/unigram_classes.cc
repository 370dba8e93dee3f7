#include "preprocess/text/unigram_classes.h"

#include <algorithm>
#include <utility>

#include "preprocess/text/model_json.h"
#include "preprocess/text/special_tokens.h"

namespace fuseline::tokenize {
namespace {

using PieceType = SentencePieceModel::Type;

struct UnigramTables {
  std::vector<ScoredPiece> pieces;
  Normalizers normalizers;
};

// Of the file's normalizers, only the character map is kept.
Normalizers read_only_char_map(const Json& part) {
  const auto is_map = [](const Json& step) { return member(step, "type") == "Precompiled"; };
  const Json& steps = member(part, "normalizers");
  if (const auto map = std::find_if(steps.begin(), steps.end(), is_map); map != steps.end())
    return read_normalizers(*map);
  return is_map(part) ? read_normalizers(part) : Normalizers();
}

// How a class numbers the pieces of a SentencePiece model.
struct Numbering {
  const char* file = nullptr;
  std::vector<ScoredPiece> before;
  size_t replaced = 0;  // How many of the model's first pieces give way to those.
  std::vector<ScoredPiece> after;
};

UnigramTables read_tables(Folder& folder, const Numbering& numbering) {
  if (folder.has_tokenizer_json()) {
    const auto read_pieces = [](const Json& model) {
      return within("vocab", [&] { return read_scored_pieces(member(model, "vocab")); });
    };
    return {folder.from_tokenizer_json("model", read_pieces),
            folder.from_tokenizer_json("normalizer", read_only_char_map)};
  }
  SentencePieceModel model = folder.sentencepiece(numbering.file);
  UnigramTables tables{numbering.before, within(folder.name_of(numbering.file), [&] {
                         return char_map_normalizers(model.char_map, Dialect::kTokenizers);
                       })};
  Json symbols = Json::array();
  for (size_t id = 0; auto& [spelling, score, type] : model.entries) {
    if (type == PieceType::kControl || type == PieceType::kUserDefined) {
      symbols.push_back(
          {{"content", spelling}, {"normalized", false}, {"special", type == PieceType::kControl}});
    }
    if (id++ >= numbering.replaced) tables.pieces.push_back({std::move(spelling), score});
  }
  tables.pieces.insert(tables.pieces.end(), numbering.after.begin(), numbering.after.end());
  folder.set("additional_special_tokens", std::move(symbols));
  return tables;
}

Recipe metaspace_recipe(const Folder& folder, UnigramTables tables, int32_t unknown_id, bool prefix) {
  const MetaspaceOptions options{.prefix = prefix ? Prefix::kAlways : Prefix::kNever};
  return {
      .normalizers = std::move(tables.normalizers),
      .pre_tokenizers = {whitespace_split_pre_tokenizer(), metaspace_pre_tokenizer(options)},
      .model = within(text("the vocabulary in {}", folder.path().string()),
                      [&] { return unigram_model(std::move(tables.pieces), {.unknown_id = unknown_id}); }),
      .decoders = {metaspace_decoder(options)}};
}

ScoredPiece named_piece(const Folder& folder, const char* key) { return {folder.token(key), 0.0}; }

// Lower case, no ASCII punctuation, and single spaces: white space as Python has it, and the marker too.
Normalizers siglip_clean_up(bool lower_case) {
  Normalizers steps;
  if (lower_case) steps = {final_sigma_normalizer(), lower_case_normalizer()};
  steps.push_back(replace_normalizer(Pattern::regex(R"([!-/:-@\[-`{-~])"), ""));
  steps.push_back(replace_normalizer(Pattern::regex(R"([\s\x1c-\x1f▁]+)"), " "));
  steps.push_back(strip_normalizer({.left = true, .right = true}));
  return steps;
}

ModelPtr siglip_model(SentencePieceModel model, const std::string& unknown_token) {
  const auto has_type = [&](PieceType type) {
    return std::ranges::find(model.entries, type, &SentencePieceModel::Entry::type);
  };
  if (!model.is_unigram || !model.has_usual_spacing ||
      has_type(PieceType::kUserDefined) != model.entries.end()) {
    fail(Code::kUnsupported,
         "SiglipTokenizer needs a unigram model with the default handling of spaces, and no user-defined "
         "symbols");
  }
  // transformers encodes each text after the spelling of the unknown token, and drops the tokens of that.
  const UnigramOptions options{
      .unknown_id = static_cast<int32_t>(has_type(PieceType::kUnknown) - model.entries.begin()),
      .byte_fallback = model.byte_fallback,
      .dialect = Dialect::kSentencePiece,
      .lead_in = "▁" + unknown_token};
  std::vector<ScoredPiece> pieces;
  pieces.reserve(model.entries.size());
  for (auto& [spelling, score, type] : model.entries) {
    pieces.push_back(
        {std::move(spelling), type == PieceType::kNormal ? std::optional<double>(score) : std::nullopt});
  }
  return unigram_model(std::move(pieces), options);
}

}  // namespace

Recipe xlm_roberta_recipe(Folder& folder) {
  name_roberta_tokens(folder);
  const Numbering numbering{.file = "sentencepiece.bpe.model",
                            .before = {named_piece(folder, "bos_token"), named_piece(folder, "pad_token"),
                                       named_piece(folder, "eos_token"), named_piece(folder, "unk_token")},
                            .replaced = 3,
                            .after = {named_piece(folder, "mask_token")}};
  return metaspace_recipe(folder, read_tables(folder, numbering), 3,
                          folder.setting("add_prefix_space", true));
}

Recipe camembert_recipe(Folder& folder) {
  name_roberta_tokens(folder);
  let_mask_take_its_space(folder);
  folder.set_default("additional_special_tokens", Json::array({"<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"}));
  const Numbering numbering{.file = "sentencepiece.bpe.model",
                            .before = {{"<s>NOTUSED", 0.0},
                                       named_piece(folder, "pad_token"),
                                       {"</s>NOTUSED", 0.0},
                                       named_piece(folder, "unk_token"),
                                       {"<unk>NOTUSED", -100.0}},
                            .replaced = 1,
                            .after = {named_piece(folder, "mask_token")}};
  UnigramTables tables = read_tables(folder, numbering);
  const auto unknown = std::ranges::find(tables.pieces, folder.token("unk_token"), &ScoredPiece::spelling);
  const auto unknown_id =
      static_cast<int32_t>(unknown == tables.pieces.end() ? 0 : unknown - tables.pieces.begin());
  return metaspace_recipe(folder, std::move(tables), unknown_id, folder.setting("add_prefix_space", true));
}

Recipe t5_recipe(Folder& folder) {
  constexpr int64_t kMostSentinels = 10'000;
  folder.set_defaults({{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "<pad>"}});
  const auto count = folder.setting<int64_t>("extra_ids", 100);
  if (count > kMostSentinels) {
    fail(Code::kDataLoss, "{}: extra_ids must be from 0 to {}, but is {}",
         folder.name_of("tokenizer_config.json"), kMostSentinels, count);
  }
  const auto sentinel = [](int64_t index) { return text("<extra_id_{}>", index); };
  Numbering numbering{.file = "spiece.model"};
  for (int64_t index = count - 1; index >= 0; --index) numbering.after.push_back({sentinel(index), 0.0});
  UnigramTables tables = read_tables(folder, numbering);

  const Json& listed = member(folder.settings(), "additional_special_tokens");
  if (listed.dump().find("<extra_id_") == std::string::npos) {
    Json tokens = listed.is_array() ? listed : Json::array();
    for (int64_t index = 0; index < count; ++index) tokens.push_back(sentinel(index));
    folder.set("additional_special_tokens", std::move(tokens));
  }
  return metaspace_recipe(folder, std::move(tables), 2, true);
}

Recipe siglip_recipe(Folder& folder) {
  constexpr const char* kFile = "spiece.model";
  folder.set_defaults({{"eos_token", "</s>"}, {"unk_token", "<unk>"}, {"pad_token", "</s>"}});
  folder.set_default("model_max_length", 64);
  // Only the first stretch of a text gets a marker in front, and SentencePiece takes each as a whole.
  const MetaspaceOptions options{.prefix = Prefix::kFirst, .split = false};
  Recipe recipe{
      .normalizers = siglip_clean_up(folder.setting("do_lower_case", true)),
      .pre_tokenizers = {metaspace_pre_tokenizer(options)},
      .decoders = {metaspace_decoder(options), byte_fallback_decoder(), fuse_decoder(), trim_decoder()}};
  SentencePieceModel model = folder.sentencepiece(kFile, /*needed=*/true);
  const std::string unknown_token = folder.token("unk_token");
  within(folder.name_of(kFile), [&] {
    std::ranges::move(char_map_normalizers(model.char_map, Dialect::kSentencePiece),
                      std::back_inserter(recipe.normalizers));
    recipe.model = siglip_model(std::move(model), unknown_token);
  });
  recipe.normalizers.push_back(replace_normalizer(Pattern::regex(" {2,}"), " "));
  recipe.normalizers.push_back(strip_normalizer({.right = true}));
  return recipe;
}

}  // namespace fuseline::tokenize
