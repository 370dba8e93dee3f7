// What transformers' AutoTokenizer makes of a model's folder. It does not simply load tokenizer.json: the
// class that the folder names rebuilds the stages, and several small files add tokens.
#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>
#include <utility>

#include "preprocess/text/tokenizer_json.h"

namespace fuseline::tokenize {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBertClasses[] = {
    "BertTokenizer",     "ConvBertTokenizer",   "DistilBertTokenizer", "ElectraTokenizer",
    "LayoutLMTokenizer", "MobileBertTokenizer", "SqueezeBertTokenizer"};
constexpr std::string_view kBertModelTypes[] = {"bert",       "convbert",   "distilbert",    "electra",
                                                "ernie",      "layoutlm",   "megatron-bert", "mobilebert",
                                                "nomic_bert", "squeezebert"};
// In the order in which those that the vocabulary lacks get their ids.
constexpr const char* kNamedTokens[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                        "pad_token", "cls_token", "mask_token"};
// transformers writes 1e30 for "no limit".
constexpr double kLongestRealLimit = 1e9;

template <typename List>
bool contains(const List& list, std::string_view name) {
  return std::find(std::begin(list), std::end(list), name) != std::end(list);
}

std::optional<std::string> read_file(const fs::path& path) {
  std::error_code error;
  // A link whose target is gone counts as present: skipping that file could change the ids.
  if (!fs::exists(fs::symlink_status(path, error))) return std::nullopt;
  const std::ifstream file(path, std::ios::binary);
  if (!file || !fs::is_regular_file(path, error)) {
    fail(Code::kNotFound, "{} cannot be read; check that it is a file, and its permissions", path.string());
  }
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

// Null if there is no such file.
Json read_json(const fs::path& path) {
  const auto contents = read_file(path);
  return contents ? within(path.string(), [&] { return parse_object(*contents); }) : Json();
}

// One token a line.
Json read_vocab_txt(std::string_view contents) {
  if (const auto position = find_invalid_utf8(contents)) {
    fail(Code::kDataLoss, "not valid UTF-8 at byte {}; save it as UTF-8", *position);
  }
  if (contents.starts_with("\uFEFF")) contents.remove_prefix(3);
  Json ids = Json::object();
  for (uint32_t id = 0; !contents.empty(); ++id) {
    std::string_view line = contents.substr(0, contents.find('\n'));
    contents.remove_prefix(std::min(line.size() + 1, contents.size()));
    while (!line.empty() && is(kSpace, char_at(line, previous_char(line, line.size())))) {
      line = line.substr(0, previous_char(line, line.size()));
    }
    ids[line] = id;
  }
  return ids;
}

// Whether the class is BERT's. Otherwise it is the generic one, which takes tokenizer.json as it is.
bool is_bert_class(const Json& settings, const Json& model_config, bool has_tokenizer_json) {
  auto name =
      member_or(settings, "tokenizer_class", member_or<std::string>(model_config, "tokenizer_class", ""));
  if (name.empty()) {
    return !has_tokenizer_json ||
           contains(kBertModelTypes, member_or<std::string>(model_config, "model_type", ""));
  }
  if (name == "PreTrainedTokenizerFast" || name == "TokenizersBackend") return false;
  if (contains(kBertClasses, name.ends_with("Fast") ? name.substr(0, name.size() - 4) : name)) return true;
  fail(Code::kUnsupported,
       "tokenizer_class \"{}\" is not supported; BertTokenizer, its aliases and PreTrainedTokenizerFast are",
       name);
}

// A token is saved as its spelling, or as an object with flags.
std::string spelling_of(const Json& token) {
  return (token.is_object() ? token.at("content") : token).get<std::string>();
}

// The special tokens that the settings name, as entries of "added_tokens".
Json special_tokens(const Json& settings) {
  Json tokens = Json::array();
  const auto add = [&](const Json& token) {
    if (token.is_null()) return;
    tokens.push_back(token.is_object() ? token : Json::object());
    tokens.back()["content"] = spelling_of(token);
    tokens.back()["special"] = true;
  };
  for (const char* name : kNamedTokens) within(name, [&] { add(member(settings, name)); });
  for (const auto& [key, value] : settings.get_ref<const Json::object_t&>()) {
    if (key.ends_with("_token") && value.is_string() && !contains(kNamedTokens, key)) add(value);
  }
  const char* extra =
      member(settings, "extra_special_tokens").empty() ? "additional_special_tokens" : "extra_special_tokens";
  for (const Json& token : member(settings, extra)) within(extra, [&] { add(token); });
  return tokens;
}

bool lists(const Json& tokens, const Json& content) {
  return std::any_of(tokens.begin(), tokens.end(),
                     [&](const Json& token) { return token.at("content") == content; });
}

// The final "added_tokens". `old_tokens` is added_tokens.json, which only older folders use.
Json merge_added_tokens(const Json& in_file, const Json& settings, const Json& old_tokens, bool is_bert) {
  const Json special = special_tokens(settings);
  std::map<int32_t, Json> by_id;
  if (const Json& decoder = member(settings, "added_tokens_decoder"); !decoder.is_null()) {
    for (const auto& [id, token] : decoder.items()) by_id[read_id(Json::parse(id))] = token;
  } else {
    for (const auto& [content, id] : old_tokens.items()) {
      by_id[read_id(id)] = {{"content", content}, {"special", lists(special, content)}};
    }
    for (const Json& token : in_file) by_id[read_id(token.at("id"))] = token;
  }
  Json tokens = is_bert || in_file.is_null() ? Json::array() : in_file;
  for (const auto& [id, token] : by_id) tokens.push_back(token);
  for (const Json& token : special) {
    if (!lists(tokens, token.at("content"))) tokens.push_back(token);
  }
  return tokens;
}

// BertTokenizer keeps only the vocabulary of tokenizer.json. Its templates are set once the ids are known.
void rebuild_as_bert(Json& root, Json& settings) {
  for (const auto& [name, spelling] : {std::pair{"unk_token", "[UNK]"},
                                       {"sep_token", "[SEP]"},
                                       {"pad_token", "[PAD]"},
                                       {"cls_token", "[CLS]"},
                                       {"mask_token", "[MASK]"}}) {
    if (!settings.contains(name)) settings[name] = spelling;
  }
  const bool lower_case = member_or(settings, "do_lower_case", true);
  root["normalizer"] = {{"type", "BertNormalizer"},
                        {"handle_chinese_chars", member_or(settings, "tokenize_chinese_chars", true)},
                        {"strip_accents", member_or(settings, "strip_accents", lower_case)},
                        {"lowercase", lower_case}};
  root["pre_tokenizer"] = {{"type", "BertPreTokenizer"}};
  root["post_processor"] = nullptr;
  if (Json& model = root["model"]; model.is_object()) {
    model["unk_token"] = within("unk_token", [&] { return spelling_of(settings["unk_token"]); });
    model["continuing_subword_prefix"] = "##";
    model.erase("max_input_chars_per_word");
  }
}

// sentence-transformers lowers the case first, unless a step does just that already.
void add_lower_casing(Json& normalizer) {
  const Json step = {{"type", "Lowercase"}};
  const Json& steps = member(normalizer, "normalizers");
  if (normalizer == step || std::find(steps.begin(), steps.end(), step) != steps.end()) return;
  normalizer = {{"type", "Sequence"}, {"normalizers", Json::array({step, normalizer})}};
}

std::optional<size_t> read_max_length(const Json& settings) {
  const double length = member_or(settings, "model_max_length", member_or(settings, "max_len", 0.0));
  if (length < 1 || length > kLongestRealLimit) return std::nullopt;
  return static_cast<size_t>(length);
}

TruncationSide read_truncation_side(const Json& settings, const Json& root) {
  const bool file_says_left = member(member(root, "truncation"), "direction") == "Left";
  const auto side = member_or<std::string>(settings, "truncation_side", file_says_left ? "left" : "right");
  if (side != "left" && side != "right") {
    fail(Code::kDataLoss, R"(truncation_side must be "left" or "right", but is "{}")", side);
  }
  return side == "left" ? TruncationSide::kLeft : TruncationSide::kRight;
}

// tokenizer_config.json, with special_tokens_map.json over it in an older folder.
Json read_settings(const fs::path& folder) {
  Json settings = read_json(folder / "tokenizer_config.json");
  if (settings.is_null()) settings = Json::object();
  // The newer name hides the older, even if it lists nothing.
  if (settings.contains("extra_special_tokens")) settings.erase("additional_special_tokens");
  if (!settings.contains("added_tokens_decoder")) {
    if (const Json map = read_json(folder / "special_tokens_map.json"); !map.is_null()) settings.update(map);
  }
  return settings;
}

Tokenizer::Parts read_folder(const fs::path& folder, bool lower_case) {
  fs::path source = folder / "tokenizer.json";
  const std::string settings_name = (folder / "tokenizer_config.json").string();
  Json root = read_json(source);
  Json settings = read_settings(folder);
  const Json model_config = settings.contains("tokenizer_class") ? Json() : read_json(folder / "config.json");
  const Json old_tokens = read_json(folder / "added_tokens.json");
  const bool is_bert =
      within(settings_name, [&] { return is_bert_class(settings, model_config, !root.is_null()); });

  if (root.is_null()) {
    source = folder / "vocab.txt";
    const auto lines = is_bert ? read_file(source) : std::nullopt;
    if (!lines) {
      fail(Code::kNotFound, "{} has no tokenizer.json{}; save the model's tokenizer there", folder.string(),
           is_bert ? " or vocab.txt" : "");
    }
    root["model"]["vocab"] = within(source.string(), [&] { return read_vocab_txt(*lines); });
  }
  const bool split_special = within(settings_name, [&] {
    if (is_bert) rebuild_as_bert(root, settings);
    return member_or(settings, "split_special_tokens", false);
  });
  root["added_tokens"] = within(text("the added tokens in {}", folder.string()), [&] {
    return merge_added_tokens(member(root, "added_tokens"), settings, old_tokens, is_bert);
  });
  if (lower_case) add_lower_casing(root["normalizer"]);

  Tokenizer::Parts parts = within(source.string(), [&] { return read_parts(root, split_special); });
  within(settings_name, [&] {
    const auto slot = [&](const char* name) {
      const std::string spelling = within(name, [&] { return spelling_of(member(settings, name)); });
      if (spelling.empty()) fail(Code::kDataLoss, "{} is empty", name);
      return Slot{.id = parts.pipeline.find(spelling), .spelling = spelling};
    };
    if (is_bert) parts.templates = bert_templates(slot("cls_token"), slot("sep_token"));
    const auto id = [&](const char* name) {
      return member(settings, name).is_null() ? std::nullopt : std::optional(slot(name).id);
    };
    parts.special_ids = {.start = id("bos_token") ? id("bos_token") : id("cls_token"),
                         .end = id("eos_token") ? id("eos_token") : id("sep_token"),
                         .pad = id("pad_token"),
                         .unknown = id("unk_token"),
                         .mask = id("mask_token")};
    const Json& inputs = member(settings, "model_input_names");
    parts.uses_type_ids = inputs.is_null() ? is_bert : contains(inputs, "token_type_ids");
    parts.model_max_length = read_max_length(settings);
    parts.truncation_side = read_truncation_side(settings, root);
  });
  return parts;
}

}  // namespace
}  // namespace fuseline::tokenize

namespace fuseline {

Tokenizer Tokenizer::from_folder(const std::filesystem::path& folder, bool lower_case) {
  return Tokenizer(std::make_shared<Parts>(tokenize::read_folder(folder, lower_case)));
}

}  // namespace fuseline
