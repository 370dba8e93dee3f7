#include "preprocess/text/tokenizer_class.h"

#include <algorithm>
#include <utility>

#include "preprocess/text/special_tokens.h"
#include "preprocess/text/unigram_classes.h"

namespace fuseline::tokenize {
namespace {

Slot slot_for(const char* key, const Folder& folder, const Pipeline& pipeline) {
  std::string spelling = folder.token(key);
  return {.id = pipeline.find(spelling), .spelling = std::move(spelling)};
}

PreTokenizers then_bytes(PreTokenizerPtr first, const ByteLevelOptions& options) {
  PreTokenizers steps = byte_level_pre_tokenizers(options);
  steps.insert(steps.begin(), std::move(first));
  return steps;
}

Recipe generic_recipe(Folder& folder) { return folder.from_tokenizer_json(read_recipe); }

Recipe word_piece_recipe(const Folder& folder) {
  const bool lower_case = folder.setting("do_lower_case", true);
  return {
      .normalizers = {bert_normalizer({.isolate_ideographs = folder.setting("tokenize_chinese_chars", true),
                                       .strip_accents = folder.setting("strip_accents", lower_case),
                                       .lower_case = lower_case})},
      .pre_tokenizers = {bert_pre_tokenizer()},
      .model = folder.word_piece({.unknown_token = folder.token("unk_token")}),
      .decoders = {word_piece_decoder("##", true)}};
}

Recipe bert_recipe(Folder& folder) {
  folder.set_defaults({{"unk_token", "[UNK]"},
                       {"sep_token", "[SEP]"},
                       {"pad_token", "[PAD]"},
                       {"cls_token", "[CLS]"},
                       {"mask_token", "[MASK]"}});
  return word_piece_recipe(folder);
}

Recipe mpnet_recipe(Folder& folder) {
  folder.set_default("unk_token", "[UNK]");
  name_roberta_tokens(folder);
  let_mask_take_its_space(folder);
  return word_piece_recipe(folder);
}

Recipe byte_level_recipe(const Folder& folder) {
  return {.pre_tokenizers =
              byte_level_pre_tokenizers({.prefix_space = folder.setting("add_prefix_space", false)}),
          .model = folder.bpe({}),
          .decoders = {byte_level_decoder()}};
}

Recipe roberta_recipe(Folder& folder) {
  name_roberta_tokens(folder);
  return byte_level_recipe(folder);
}

Recipe gpt2_recipe(Folder& folder) {
  for (const char* key : {"unk_token", "bos_token", "eos_token"}) folder.set_default(key, "<|endoftext|>");
  return byte_level_recipe(folder);
}

Recipe qwen2_recipe(Folder& folder) {
  for (const char* key : {"unk_token", "eos_token", "pad_token"}) folder.set_default(key, "<|endoftext|>");
  return {.normalizers = {nfc_normalizer()},
          .pre_tokenizers =
              then_bytes(split_pre_tokenizer(Pattern::regex(kQwenWords), SplitBehavior::kIsolated),
                         {.prefix_space = folder.setting("add_prefix_space", false), .split = false}),
          .model = folder.bpe({}),
          .decoders = {byte_level_decoder()}};
}

Recipe clip_recipe(Folder& folder) {
  folder.set_default("bos_token", "<|startoftext|>");
  for (const char* key : {"unk_token", "eos_token", "pad_token"}) folder.set_default(key, "<|endoftext|>");
  return {.normalizers = {nfc_normalizer(), replace_normalizer(Pattern::regex(R"(\s+)"), " "),
                          lower_case_normalizer()},
          .pre_tokenizers = then_bytes(
              split_pre_tokenizer(Pattern::regex(kClipWords), SplitBehavior::kRemoved, /*invert=*/true), {}),
          .model = folder.bpe({.unknown_token = folder.token("unk_token"), .end_suffix = "</w>"}),
          .decoders = {byte_level_decoder()},
          .clean_up = {replace_decoder(Pattern::literal("</w>"), " "), trim_decoder()}};
}

// Its pre-tokenizer splits at spaces, of which the normalizer leaves none, so a whole text is one word.
Recipe gemma_recipe(Folder& folder) {
  if (!folder.has_tokenizer_json()) folder.lacks();
  folder.set_defaults({{"unk_token", "<unk>"},
                       {"bos_token", "<bos>"},
                       {"eos_token", "<eos>"},
                       {"pad_token", "<pad>"},
                       {"mask_token", "<mask>"}});
  return {.normalizers = {replace_normalizer(Pattern::literal(" "), "▁")},
          .model = folder.bpe(
              {.unknown_token = folder.token("unk_token"), .fuse_unknown = true, .byte_fallback = true}),
          .decoders = {replace_decoder(Pattern::literal("▁"), " "), byte_fallback_decoder()}};
}

Recipe siglip2_recipe(Folder& folder) {
  Recipe recipe = gemma_recipe(folder);
  recipe.normalizers.insert(recipe.normalizers.begin(), lower_case_normalizer());
  return recipe;
}

// That of tokenizer.json. Only without that file do add_bos_token and add_eos_token count.
PostProcessor saved_template(const Folder& folder, const Pipeline& pipeline) {
  if (folder.has_tokenizer_json()) return folder.from_tokenizer_json("post_processor", read_post_processor);
  Template single = {{Slot::kFirstText}};
  const auto wants = [&](const char* flag, const char* key) {
    return folder.setting(flag, false) && !member(folder.settings(), key).is_null();
  };
  if (wants("add_bos_token", "bos_token"))
    single.insert(single.begin(), slot_for("bos_token", folder, pipeline));
  if (wants("add_eos_token", "eos_token")) single.push_back(slot_for("eos_token", folder, pipeline));
  Template pair = single;
  for (Slot slot : single) {
    if (slot.kind == Slot::kFirstText) slot.kind = Slot::kSecondText;
    slot.type_id = 1;
    pair.push_back(std::move(slot));
  }
  return {.single = single, .pair = pair};
}

PostProcessor bert_template(const Folder& folder, const Pipeline& pipeline) {
  return bert_post_processor(slot_for("cls_token", folder, pipeline),
                             slot_for("sep_token", folder, pipeline));
}

PostProcessor mpnet_template(const Folder& folder, const Pipeline& pipeline) {
  return roberta_post_processor(slot_for("cls_token", folder, pipeline),
                                slot_for("sep_token", folder, pipeline), Trim::kAlways);
}

PostProcessor roberta_template(const Folder& folder, const Pipeline& pipeline) {
  PostProcessor result = mpnet_template(folder, pipeline);
  result.trim = trim_of(folder.setting("trim_offsets", true), folder.setting("add_prefix_space", false));
  return result;
}

PostProcessor start_and_end_template(const Folder& folder, const Pipeline& pipeline) {
  return roberta_post_processor(slot_for("bos_token", folder, pipeline),
                                slot_for("eos_token", folder, pipeline), Trim::kNever);
}

template <bool kUnlessRepeated>
PostProcessor end_template(const Folder& folder, const Pipeline& pipeline) {
  Slot end = slot_for("eos_token", folder, pipeline);
  end.unless_repeated = kUnlessRepeated;
  return {.single = {{Slot::kFirstText}, end}, .pair = {{Slot::kFirstText}, end, {Slot::kSecondText}, end}};
}

struct KnownClass {
  std::string_view names;        // With a space between them. The first is shown in errors.
  std::string_view model_types;  // Those that have it when the folder names no class.
  TokenizerClass behavior;
};

constexpr TokenizerClass kGenericClass{
    .recipe = generic_recipe, .post_processor = saved_template, .is_generic = true};
constexpr TokenizerClass kBertClass{
    .recipe = bert_recipe, .post_processor = bert_template, .uses_type_ids = true};

constexpr KnownClass kKnownClasses[] = {
    {"BertTokenizer ConvBertTokenizer ElectraTokenizer LayoutLMTokenizer MobileBertTokenizer "
     "SqueezeBertTokenizer",
     "bert convbert distilbert electra ernie layoutlm megatron-bert mobilebert nomic_bert squeezebert",
     kBertClass},
    {"CamembertTokenizer", "camembert", {camembert_recipe, start_and_end_template}},
    {"CLIPTokenizer", "clip", {clip_recipe, start_and_end_template}},
    {"DistilBertTokenizer", "", {bert_recipe, bert_template}},
    {"GemmaTokenizer", "gemma gemma2 gemma3 gemma3_text", {gemma_recipe, saved_template}},
    {"GPT2Tokenizer", "gpt2", {gpt2_recipe, saved_template}},
    {"MPNetTokenizer", "mpnet", {mpnet_recipe, mpnet_template}},
    {"Qwen2Tokenizer",
     "qwen2 qwen3",
     {.recipe = qwen2_recipe, .post_processor = saved_template, .resets_special_tokens = true}},
    {"RobertaTokenizer BartTokenizer", "bart roberta", {roberta_recipe, roberta_template}},
    {"SiglipTokenizer", "siglip", {siglip_recipe, end_template<true>}},
    {"Siglip2Tokenizer", "siglip2", {siglip2_recipe, saved_template}},
    {"T5Tokenizer", "mt5 t5", {t5_recipe, end_template<false>}},
    {"XLMRobertaTokenizer", "xlm-roberta", {xlm_roberta_recipe, start_and_end_template}},
    {"TokenizersBackend PreTrainedTokenizer", "modernbert xlm-roberta-xl", kGenericClass},
};

const KnownClass* find_class(std::string_view KnownClass::* list, std::string_view word) {
  const auto* found = std::ranges::find_if(kKnownClasses, [&](const KnownClass& known) {
    return !word.empty() && text(" {} ", known.*list).find(text(" {} ", word)) != std::string::npos;
  });
  return found == std::end(kKnownClasses) ? nullptr : found;
}

}  // namespace

TokenizerClass class_of(const Folder& folder) {
  const Json config = folder.read_json("config.json");
  const auto from_config = [&](const char* key) {
    return within(folder.name_of("config.json"), [&] { return member_or<std::string>(config, key, ""); });
  };
  const std::string model_type = from_config("model_type");
  const std::string name = folder.setting("tokenizer_class", from_config("tokenizer_class"));

  // AutoTokenizer does not trust the names in the folders of these model types.
  if (name.empty() || model_type == "modernbert" || model_type == "qwen2" || model_type == "xlm-roberta-xl") {
    if (const KnownClass* known = find_class(&KnownClass::model_types, model_type)) return known->behavior;
    return folder.has_tokenizer_json() ? kGenericClass : kBertClass;
  }
  const KnownClass* known =
      find_class(&KnownClass::names, name.ends_with("Fast") ? name.substr(0, name.size() - 4) : name);
  if (known != nullptr) return known->behavior;

  std::string names;
  for (const KnownClass& each : kKnownClasses) {
    names += text("{}{}", names.empty() ? "" : ", ", each.names.substr(0, each.names.find(' ')));
  }
  fail(Code::kUnsupported, "{}: tokenizer_class \"{}\" is not supported; the supported classes are {}",
       folder.name_of("tokenizer_config.json"), name, names);
}

}  // namespace fuseline::tokenize
