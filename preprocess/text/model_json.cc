#include "preprocess/text/model_json.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

namespace fuseline::tokenize {
namespace {

// Old files leave the type to be told from the fields.
std::string model_type(const Json& part) {
  if (part.contains("type")) return part.at("type").get<std::string>();
  if (part.contains("merges")) return "BPE";
  if (part.at("vocab").is_array()) return "Unigram";
  return part.contains("continuing_subword_prefix") ? "WordPiece" : "WordLevel";
}

// Hugging Face's own JSON reader rounds a number's digits to a double and then divides by a power of ten,
// which leaves a quarter of the scores one bit off. That bit settles ties, such as between "0"+"00" and
// "00"+"0".
double as_tokenizers_read(double score) {
  char buffer[24];
  const auto [end, error] =
      std::to_chars(buffer, std::end(buffer), std::abs(score), std::chars_format::fixed);
  if (error != std::errc() || std::abs(score) > 1e15) return score;
  uint64_t digits = 0;
  double divisor = 1;
  bool in_fraction = false;
  for (const char digit : std::string_view(buffer, end)) {
    if (in_fraction) divisor *= 10;
    if (digit == '.') {
      in_fraction = true;
    } else {
      digits = (digits * 10) + static_cast<uint64_t>(digit - '0');
    }
  }
  return std::copysign(static_cast<double>(digits) / divisor, score);
}

ModelPtr read_word_piece(const Json& part) {
  return word_piece_model(
      within("vocab", [&] { return read_vocabulary(part.at("vocab")); }),
      {.unknown_token = member_or<std::string>(part, "unk_token", "[UNK]"),
       .continuation_prefix = member_or<std::string>(part, "continuing_subword_prefix", "##"),
       .max_word_chars = member_or<size_t>(part, "max_input_chars_per_word", 100)});
}

ModelPtr read_bpe(const Json& part) {
  if (member_or(part, "dropout", 0.0) != 0) {
    fail(Code::kUnsupported, "dropout makes the tokens random, which is for training; set it to null");
  }
  BpeOptions options{.continuation_prefix = member_or<std::string>(part, "continuing_subword_prefix", ""),
                     .end_suffix = member_or<std::string>(part, "end_of_word_suffix", ""),
                     .fuse_unknown = member_or(part, "fuse_unk", false),
                     .byte_fallback = member_or(part, "byte_fallback", false),
                     .ignore_merges = member_or(part, "ignore_merges", false)};
  if (!member(part, "unk_token").is_null())
    options.unknown_token = member_or<std::string>(part, "unk_token", "");
  return bpe_model(within("vocab", [&] { return read_vocabulary(part.at("vocab")); }),
                   within("merges", [&] { return read_merges(part.at("merges")); }), options);
}

ModelPtr read_unigram(const Json& part) {
  std::vector<ScoredPiece> pieces = within("vocab", [&] { return read_scored_pieces(part.at("vocab")); });
  for (ScoredPiece& piece : pieces) piece.score = as_tokenizers_read(*piece.score);
  UnigramOptions options{.byte_fallback = member_or(part, "byte_fallback", false)};
  if (const Json& id = member(part, "unk_id"); !id.is_null()) {
    options.unknown_id = within("unk_id", [&] { return read_id(id); });
  }
  return unigram_model(std::move(pieces), options);
}

}  // namespace

ModelPtr read_model(const Json& part) {
  const std::string type = model_type(part);
  if (type == "BPE") return read_bpe(part);
  if (type == "Unigram") return read_unigram(part);
  if (type == "WordPiece") return read_word_piece(part);
  fail(Code::kUnsupported, "type \"{}\" is not supported; the supported types are BPE, Unigram and WordPiece",
       type);
}

Vocabulary read_vocabulary(const Json& ids) {
  std::vector<Vocabulary::Entry> entries;
  entries.reserve(ids.size());
  if (!ids.is_object())
    fail(Code::kDataLoss, "expected an object of tokens and ids, but found {}", ids.type_name());
  for (const auto& [spelling, id] : ids.get_ref<const Json::object_t&>())
    entries.push_back({spelling, read_id(id)});
  return Vocabulary(std::move(entries));
}

std::vector<ScoredPiece> read_scored_pieces(const Json& list) {
  if (!list.is_array())
    fail(Code::kDataLoss, "expected a list of tokens and scores, but found {}", list.type_name());
  std::vector<ScoredPiece> pieces;
  pieces.reserve(list.size());
  for (const Json& entry : list)
    pieces.push_back({entry.at(0).get<std::string>(), entry.at(1).get<double>()});
  return pieces;
}

Merge read_merge(std::string_view line) {
  if (std::ranges::count(line, ' ') != 1) {
    fail(Code::kDataLoss, "expected two tokens with a space between them, but found \"{:.80}\"", line);
  }
  const size_t space = line.find(' ');
  return {line.substr(0, space), line.substr(space + 1)};
}

std::vector<Merge> read_merges(const Json& list) {
  const auto string = [](const Json& value) -> std::string_view {
    return value.get_ref<const std::string&>();
  };
  std::vector<Merge> merges;
  merges.reserve(list.size());
  for (const Json& entry : list) {
    merges.push_back(entry.is_string() ? read_merge(string(entry))
                                       : Merge{string(entry.at(0)), string(entry.at(1))});
  }
  return merges;
}

}  // namespace fuseline::tokenize
