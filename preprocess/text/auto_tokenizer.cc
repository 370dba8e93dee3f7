// What transformers' AutoTokenizer makes of a model's folder.
#include <algorithm>
#include <utility>

#include "preprocess/text/parts.h"
#include "preprocess/text/special_tokens.h"
#include "preprocess/text/tokenizer_class.h"

namespace fuseline::tokenize {
namespace {

// transformers writes 1e30 for "no limit".
constexpr double kLongestRealLimit = 1e9;

std::optional<size_t> read_max_length(const Folder& folder) {
  const double length = folder.setting("model_max_length", folder.setting("max_len", 0.0));
  if (length < 1 || length > kLongestRealLimit) return std::nullopt;
  return static_cast<size_t>(length);
}

TruncationSide read_truncation_side(const Folder& folder) {
  const bool file_says_left = member(member(folder.tokenizer_json(), "truncation"), "direction") == "Left";
  const auto side = folder.setting<std::string>("truncation_side", file_says_left ? "left" : "right");
  if (side != "left" && side != "right") {
    fail(Code::kDataLoss, R"({}: truncation_side must be "left" or "right", but is "{}")",
         folder.name_of("tokenizer_config.json"), side);
  }
  return side == "left" ? TruncationSide::kLeft : TruncationSide::kRight;
}

SpecialIds read_special_ids(const Folder& folder, const Pipeline& pipeline) {
  const auto id = [&](const char* key) -> std::optional<int32_t> {
    const Json& token = member(folder.settings(), key);
    const int32_t found = token.is_null() ? kNoToken : pipeline.find(spelling_of(token));
    return found == kNoToken ? std::nullopt : std::optional(found);
  };
  return {.start = id("bos_token") ? id("bos_token") : id("cls_token"),
          .end = id("eos_token") ? id("eos_token") : id("sep_token"),
          .pad = id("pad_token"),
          .unknown = id("unk_token"),
          .mask = id("mask_token")};
}

bool read_uses_type_ids(const Folder& folder, const TokenizerClass& kind) {
  if (member(folder.settings(), "model_input_names").is_null()) return kind.uses_type_ids;
  return std::ranges::count(folder.setting<std::vector<std::string>>("model_input_names", {}),
                            "token_type_ids") > 0;
}

Tokenizer::Parts read_folder(Folder folder, bool lower_case) {
  const TokenizerClass kind = class_of(folder);
  Recipe recipe = kind.recipe(folder);
  if (const Json& pad = member(member(folder.tokenizer_json(), "padding"), "pad_token"); pad.is_string()) {
    folder.set_default("pad_token", pad);
  }
  // sentence-transformers lowers the case first, unless a step does just that already.
  if (lower_case && std::ranges::count(recipe.normalizers, lower_case_normalizer()) == 0) {
    recipe.normalizers.insert(recipe.normalizers.begin(), lower_case_normalizer());
  }
  // BPE keeps the spaces of the text, so transformers leaves them alone.
  if (folder.setting("clean_up_tokenization_spaces", false) && !recipe.model->is_bpe()) {
    recipe.clean_up.push_back(tidy_spaces_decoder());
  }

  const bool split_special = folder.setting("split_special_tokens", false);
  auto added = within(text("the added tokens in {}", folder.path().string()), [&] {
    return read_added_tokens(gather_added_tokens(folder, kind), recipe.model->vocabulary(), split_special);
  });
  Pipeline pipeline({std::move(added), recipe.normalizers, recipe.pre_tokenizers, recipe.model});
  PostProcessor post_processor = kind.post_processor(folder, pipeline);
  const SpecialIds special_ids = read_special_ids(folder, pipeline);
  return {.pipeline = std::move(pipeline),
          .post_processor = std::move(post_processor),
          .decoders = std::move(recipe.decoders),
          .clean_up = std::move(recipe.clean_up),
          .special_ids = special_ids,
          .uses_type_ids = read_uses_type_ids(folder, kind),
          .model_max_length = read_max_length(folder),
          .truncation_side = read_truncation_side(folder)};
}

}  // namespace
}  // namespace fuseline::tokenize

namespace fuseline {

Tokenizer Tokenizer::from_folder(const std::filesystem::path& folder, bool lower_case) {
  return Tokenizer(std::make_shared<Parts>(tokenize::read_folder(tokenize::Folder(folder), lower_case)));
}

}  // namespace fuseline
