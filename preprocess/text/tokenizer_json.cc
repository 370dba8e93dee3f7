#include "preprocess/text/tokenizer_json.h"

#include <algorithm>
#include <map>
#include <utility>

#include "preprocess/text/model_json.h"
#include "preprocess/text/parts.h"

namespace fuseline::tokenize {
namespace {

std::string type_of(const Json& part) { return part.at("type").get<std::string>(); }

[[noreturn]] void refuse(std::string_view type, std::string_view choices) {
  fail(Code::kUnsupported, "type \"{}\" is not supported; the supported types are {}", type, choices);
}

// The steps of a "Sequence", with those of the sequences in it.
template <typename Steps>
Steps read_sequence(const Json& list, Steps (*read)(const Json&)) {
  Steps steps;
  for (const Json& part : list) std::ranges::move(read(part), std::back_inserter(steps));
  return steps;
}

template <typename Value>
Value read_choice(const Json& name, std::initializer_list<std::pair<std::string_view, Value>> choices) {
  std::string names;
  for (const auto& [choice, value] : choices) {
    if (name.get<std::string>() == choice) return value;
    names += text("{}{}", names.empty() ? "" : ", ", choice);
  }
  fail(Code::kDataLoss, "expected one of {}, but found {:.40}", names, name.dump());
}

char32_t read_char(const Json& value) {
  const auto bytes = value.get<std::string>();
  if (count_chars(bytes) != 1) fail(Code::kDataLoss, "expected one character, but found \"{:.40}\"", bytes);
  return char_at(bytes, 0);
}

Pattern read_pattern(const Json& part) {
  const Json& pattern = part.at("pattern");
  return pattern.contains("Regex") ? Pattern::regex(pattern.at("Regex").get<std::string>())
                                   : Pattern::literal(pattern.at("String").get<std::string>());
}

std::string decode_base64(std::string_view digits) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  size_t bits = 0;
  int count = 0;
  for (const char digit : digits.substr(0, digits.find('='))) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) fail(Code::kDataLoss, "the character map is not in base 64");
    bits = (bits << 6) | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes.push_back(static_cast<char>(bits >> count));
  }
  return bytes;
}

MetaspaceOptions read_metaspace(const Json& part) {
  MetaspaceOptions options{.marker = read_char(part.at("replacement")),
                           .split = member_or(part, "split", true)};
  if (const Json& scheme = member(part, "prepend_scheme"); !scheme.is_null()) {
    options.prefix = read_choice<Prefix>(
        scheme, {{"always", Prefix::kAlways}, {"first", Prefix::kFirst}, {"never", Prefix::kNever}});
  }
  if (!member_or(part, "add_prefix_space", true)) options.prefix = Prefix::kNever;
  return options;
}

PreTokenizers read_pre_tokenizers(const Json& part) {
  if (part.is_null()) return {};
  const std::string type = type_of(part);
  if (type == "BertPreTokenizer") return {bert_pre_tokenizer()};
  if (type == "ByteLevel") {
    return byte_level_pre_tokenizers({.prefix_space = member_or(part, "add_prefix_space", true),
                                      .split = member_or(part, "use_regex", true)});
  }
  if (type == "Metaspace") return {metaspace_pre_tokenizer(read_metaspace(part))};
  if (type == "Split") {
    using enum SplitBehavior;
    const auto behavior =
        read_choice<SplitBehavior>(part.at("behavior"), {{"Removed", kRemoved},
                                                         {"Isolated", kIsolated},
                                                         {"MergedWithPrevious", kMergedWithPrevious},
                                                         {"MergedWithNext", kMergedWithNext},
                                                         {"Contiguous", kContiguous}});
    return {split_pre_tokenizer(read_pattern(part), behavior, member_or(part, "invert", false))};
  }
  if (type == "Whitespace") return {whitespace_pre_tokenizer()};
  if (type == "WhitespaceSplit") return {whitespace_split_pre_tokenizer()};
  if (type == "Sequence") return read_sequence(part.at("pretokenizers"), read_pre_tokenizers);
  refuse(type, "BertPreTokenizer, ByteLevel, Metaspace, Split, Whitespace, WhitespaceSplit and Sequence");
}

Decoders read_decoders(const Json& part) {
  if (part.is_null()) return {spacing_decoder()};
  const std::string type = type_of(part);
  if (type == "ByteFallback") return {byte_fallback_decoder()};
  if (type == "ByteLevel") return {byte_level_decoder()};
  if (type == "Fuse") return {fuse_decoder()};
  if (type == "Metaspace") return {metaspace_decoder(read_metaspace(part))};
  if (type == "Replace") return {replace_decoder(read_pattern(part), part.at("content").get<std::string>())};
  if (type == "Strip") {
    return {strip_decoder(read_char(part.at("content")), read_as<size_t>(part.at("start")),
                          read_as<size_t>(part.at("stop")))};
  }
  if (type == "WordPiece") {
    return {
        word_piece_decoder(member_or<std::string>(part, "prefix", "##"), member_or(part, "cleanup", true))};
  }
  if (type == "Sequence") return read_sequence(part.at("decoders"), read_decoders);
  // A model that never decodes still loads.
  return {[type](std::vector<std::string>& /*tokens*/) {
    within("tokenizer.json: decoder", [&] {
      refuse(type, "ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, WordPiece and Sequence");
    });
  }};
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

PostProcessor read_post_processor_sequence(const Json& list) {
  PostProcessor result;
  bool has_template = false;
  for (const Json& part : list) {
    const PostProcessor step = read_post_processor(part);
    const bool is_template = type_of(part) != "ByteLevel";
    if ((is_template && has_template) || (step.trim != Trim::kNever && result.trim != Trim::kNever)) {
      fail(Code::kUnsupported,
           "a sequence may have only one step that adds tokens, and one that trims offsets");
    }
    if (is_template) result = {step.single, step.pair, result.trim};
    if (step.trim != Trim::kNever) result.trim = step.trim;
    has_template |= is_template;
  }
  return result;
}

}  // namespace

Normalizers read_normalizers(const Json& part) {
  if (part.is_null()) return {};
  const std::string type = type_of(part);
  if (type == "BertNormalizer") {
    const bool lower_case = member_or(part, "lowercase", true);
    return {bert_normalizer({.clean_text = member_or(part, "clean_text", true),
                             .isolate_ideographs = member_or(part, "handle_chinese_chars", true),
                             .strip_accents = member_or(part, "strip_accents", lower_case),
                             .lower_case = lower_case})};
  }
  if (type == "Lowercase") return {lower_case_normalizer()};
  if (type == "NFC") return {nfc_normalizer()};
  if (type == "NFD") return {nfd_normalizer()};
  if (type == "Precompiled") {
    const std::string map = decode_base64(member_or<std::string>(part, "precompiled_charsmap", ""));
    return char_map_normalizers(map, Dialect::kTokenizers);
  }
  if (type == "Replace")
    return {replace_normalizer(read_pattern(part), part.at("content").get<std::string>())};
  if (type == "Strip") {
    return {strip_normalizer(
        {.left = member_or(part, "strip_left", true), .right = member_or(part, "strip_right", true)})};
  }
  if (type == "StripAccents") return {strip_accents_normalizer()};
  if (type == "Sequence") return read_sequence(part.at("normalizers"), read_normalizers);
  refuse(type, "BertNormalizer, Lowercase, NFC, NFD, Precompiled, Replace, Strip, StripAccents and Sequence");
}

PostProcessor read_post_processor(const Json& part) {
  if (part.is_null()) return {};
  const std::string type = type_of(part);
  const auto slot = [&](const char* key) {
    return Slot{.id = read_id(part.at(key).at(1)), .spelling = part.at(key).at(0).get<std::string>()};
  };
  const Trim trim = trim_of(member_or(part, "trim_offsets", true), member_or(part, "add_prefix_space", true));
  if (type == "BertProcessing") return bert_post_processor(slot("cls"), slot("sep"));
  if (type == "ByteLevel") return {.trim = trim};
  if (type == "RobertaProcessing") return roberta_post_processor(slot("cls"), slot("sep"), trim);
  if (type == "TemplateProcessing") {
    return {.single = read_template(part.at("single"), part.at("special_tokens"), false),
            .pair = read_template(part.at("pair"), part.at("special_tokens"), true)};
  }
  if (type == "Sequence") return read_post_processor_sequence(part.at("processors"));
  refuse(type, "BertProcessing, ByteLevel, RobertaProcessing, TemplateProcessing and Sequence");
}

std::vector<AddedToken> read_added_tokens(const Json& list, const Vocabulary& vocabulary,
                                          bool split_special_tokens) {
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
                     .special = special,
                     .ignored = special && split_special_tokens};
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

Recipe read_recipe(const Json& root) {
  const auto read = [&](const char* key, const auto& reader) {
    return within(key, [&] { return reader(member(root, key)); });
  };
  if (!member(root, "model").is_object()) fail(Code::kDataLoss, "expected a \"model\" object");
  return {.normalizers = read("normalizer", read_normalizers),
          .pre_tokenizers = read("pre_tokenizer", read_pre_tokenizers),
          .model = read("model", read_model),
          .decoders = read("decoder", read_decoders)};
}

}  // namespace fuseline::tokenize

namespace fuseline {

Tokenizer Tokenizer::from_json(std::string_view json) {
  return tokenize::within("tokenizer.json", [&] {
    using tokenize::member;
    const tokenize::Json root = tokenize::parse_object(json);
    const tokenize::Recipe recipe = tokenize::read_recipe(root);
    auto added = tokenize::within("added_tokens", [&] {
      return tokenize::read_added_tokens(member(root, "added_tokens"), recipe.model->vocabulary(), false);
    });
    auto post_processor = tokenize::within(
        "post_processor", [&] { return tokenize::read_post_processor(member(root, "post_processor")); });
    return Tokenizer(std::make_shared<Parts>(Parts{
        .pipeline =
            tokenize::Pipeline({std::move(added), recipe.normalizers, recipe.pre_tokenizers, recipe.model}),
        .post_processor = std::move(post_processor),
        .decoders = recipe.decoders}));
  });
}

}  // namespace fuseline
