#include "preprocess/text/tokenizer_json.h"

#include <algorithm>
#include <map>
#include <utility>

namespace fuseline::tokenize {
namespace {

// Far above any real vocabulary, and low enough that counting on from it cannot overflow.
constexpr uint64_t kMaxId = 1U << 30;
// Real files nest five deep. Copying a value recurses, so a damaged file must not nest without bound.
constexpr int kMaxDepth = 64;

std::string type_of(const Json& part) { return part.at("type").get<std::string>(); }

[[noreturn]] void refuse(std::string_view type, std::string_view choices) {
  fail(Code::kUnsupported, "type \"{}\" is not supported; the supported types are {}", type, choices);
}

NormalizerPtr read_normalizer(const Json& part) {
  if (part.is_null()) return normalizer_sequence({});
  const std::string type = type_of(part);
  if (type == "BertNormalizer") {
    const bool lower_case = member_or(part, "lowercase", true);
    return bert_normalizer({.clean_text = member_or(part, "clean_text", true),
                            .isolate_ideographs = member_or(part, "handle_chinese_chars", true),
                            .strip_accents = member_or(part, "strip_accents", lower_case),
                            .lower_case = lower_case});
  }
  if (type == "Lowercase") return lower_case_normalizer();
  if (type == "NFD") return nfd_normalizer();
  if (type == "StripAccents") return strip_accents_normalizer();
  if (type == "Sequence") {
    std::vector<NormalizerPtr> steps;
    for (const Json& step : part.at("normalizers")) steps.push_back(read_normalizer(step));
    return normalizer_sequence(std::move(steps));
  }
  refuse(type, "BertNormalizer, Lowercase, NFD, StripAccents and Sequence");
}

PreTokenizerPtr read_pre_tokenizer(const Json& part) {
  if (part.is_null()) return pre_tokenizer_sequence({});
  const std::string type = type_of(part);
  if (type == "BertPreTokenizer") return bert_pre_tokenizer();
  if (type == "Whitespace") return whitespace_pre_tokenizer();
  if (type == "WhitespaceSplit") return whitespace_split_pre_tokenizer();
  if (type == "Sequence") {
    std::vector<PreTokenizerPtr> steps;
    for (const Json& step : part.at("pretokenizers")) steps.push_back(read_pre_tokenizer(step));
    return pre_tokenizer_sequence(std::move(steps));
  }
  refuse(type, "BertPreTokenizer, Whitespace, WhitespaceSplit and Sequence");
}

// Old files leave the type to be told from the fields.
std::string model_type(const Json& part) {
  if (part.contains("type")) return type_of(part);
  if (part.contains("merges")) return "BPE";
  if (part.at("vocab").is_array()) return "Unigram";
  return part.contains("continuing_subword_prefix") ? "WordPiece" : "WordLevel";
}

Vocabulary read_vocabulary(const Json& ids) {
  std::vector<Vocabulary::Entry> entries;
  for (const auto& [spelling, id] : ids.get_ref<const Json::object_t&>()) {
    entries.push_back({spelling, read_id(id)});
  }
  return Vocabulary(std::move(entries));
}

ModelPtr read_model(const Json& part) {
  const std::string type = model_type(part);
  if (type == "WordPiece") {
    return word_piece_model(
        within("vocab", [&] { return read_vocabulary(part.at("vocab")); }),
        {.unknown_token = member_or<std::string>(part, "unk_token", "[UNK]"),
         .continuation_prefix = member_or<std::string>(part, "continuing_subword_prefix", "##"),
         .max_word_chars = member_or<size_t>(part, "max_input_chars_per_word", 100)});
  }
  refuse(type, "WordPiece");
}

// As in Hugging Face's reader, the ids in the file count for nothing: a token has its id in the vocabulary,
// or else the next one free. A token that is listed again takes the later flags.
std::vector<AddedToken> read_added_tokens(const Json& list, const Vocabulary& vocabulary,
                                          bool split_special) {
  std::vector<AddedToken> tokens;
  std::map<std::string, size_t> places;
  auto next_id = static_cast<int32_t>(vocabulary.entries().size());
  for (const Json& entry : list) {
    const bool special = member_or(entry, "special", false);
    AddedToken token{.content = entry.at("content").get<std::string>(),
                     .single_word = member_or(entry, "single_word", false),
                     .strip_left = member_or(entry, "lstrip", false),
                     .strip_right = member_or(entry, "rstrip", false),
                     .normalized = member_or(entry, "normalized", !special),
                     .ignored = special && split_special};
    if (token.content.empty()) continue;
    const auto [place, is_new] = places.emplace(token.content, tokens.size());
    if (is_new) {
      token.id = vocabulary.find(token.content);
      if (token.id == kNoToken) token.id = next_id++;
      tokens.push_back(std::move(token));
    } else {
      token.id = tokens[place->second].id;
      tokens[place->second] = std::move(token);
    }
  }
  return tokens;
}

Template read_template(const Json& items, const Json& special_tokens, bool pair) {
  Template slots;
  for (const Json& item : items) {
    if (const Json& sequence = member(item, "Sequence"); !sequence.is_null()) {
      const bool is_first = sequence.at("id").get<std::string>() == "A";
      slots.push_back({is_first ? Slot::kFirstText : Slot::kSecondText, read_id(sequence.at("type_id"))});
      continue;
    }
    const Json& use = item.at("SpecialToken");
    const Json& token = special_tokens.at(use.at("id").get<std::string>());
    for (size_t i = 0; i < token.at("ids").size(); ++i) {
      slots.push_back({.type_id = read_id(use.at("type_id")),
                       .id = read_id(token.at("ids").at(i)),
                       .spelling = token.at("tokens").at(i).get<std::string>()});
    }
  }
  if (std::ranges::count(slots, Slot::kFirstText, &Slot::kind) != 1 ||
      std::ranges::count(slots, Slot::kSecondText, &Slot::kind) != (pair ? 1 : 0)) {
    fail(Code::kUnsupported, "the \"{}\" template must use each of its texts once", pair ? "pair" : "single");
  }
  return slots;
}

Templates read_post_processor(const Json& part) {
  if (part.is_null()) {
    return {.single = {{Slot::kFirstText}}, .pair = {{Slot::kFirstText}, {Slot::kSecondText, 1}}};
  }
  const std::string type = type_of(part);
  if (type == "TemplateProcessing") {
    return {.single = read_template(part.at("single"), part.at("special_tokens"), false),
            .pair = read_template(part.at("pair"), part.at("special_tokens"), true)};
  }
  if (type == "BertProcessing") {
    const auto slot = [&](const char* key) {
      return Slot{.id = read_id(part.at(key).at(1)), .spelling = part.at(key).at(0).get<std::string>()};
    };
    return bert_templates(slot("cls"), slot("sep"));
  }
  refuse(type, "TemplateProcessing and BertProcessing");
}

}  // namespace

Json parse_object(std::string_view contents) {
  Json root = Json::parse(contents, [](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kMaxDepth) fail(Code::kDataLoss, "values are nested more than {} deep", kMaxDepth);
    return true;
  });
  if (!root.is_object()) fail(Code::kDataLoss, "expected a JSON object, but found {}", root.type_name());
  return root;
}

const Json& member(const Json& object, const char* key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

int32_t read_id(const Json& value) {
  if (!value.is_number_unsigned() || value.get<uint64_t>() > kMaxId) {
    fail(Code::kDataLoss, "expected an id from 0 to {}, but found {:.40}", kMaxId, value.dump());
  }
  return value.get<int32_t>();
}

Tokenizer::Parts read_parts(const Json& root, bool split_special_tokens) {
  const auto read = [&](const char* key, const auto& reader) {
    return within(key, [&] { return reader(member(root, key)); });
  };
  if (!member(root, "model").is_object()) fail(Code::kDataLoss, "expected a \"model\" object");
  Stages stages;
  stages.model = read("model", read_model);
  stages.normalizer = read("normalizer", read_normalizer);
  stages.pre_tokenizer = read("pre_tokenizer", read_pre_tokenizer);
  stages.added_tokens = read("added_tokens", [&](const Json& list) {
    return read_added_tokens(list, stages.model->vocabulary(), split_special_tokens);
  });
  return {.pipeline = Pipeline(std::move(stages)),
          .templates = read("post_processor", read_post_processor),
          .marks_subwords = member(root.at("model"), "continuing_subword_prefix") != ""};
}

}  // namespace fuseline::tokenize

namespace fuseline {

Tokenizer Tokenizer::from_json(std::string_view json) {
  return Tokenizer(std::make_shared<Parts>(tokenize::within(
      "tokenizer.json", [&] { return tokenize::read_parts(tokenize::parse_object(json)); })));
}

}  // namespace fuseline
