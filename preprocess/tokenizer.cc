#include "preprocess/tokenizer.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>

#include "base/status.h"
#include "preprocess/text/byte_level.h"
#include "preprocess/text/parts.h"

namespace fuseline {
namespace {

using tokenize::Reading;
using tokenize::Slot;
using tokenize::Template;
using tokenize::Token;
using tokenize::Trim;

size_t count_special(const Template& slots) {
  return static_cast<size_t>(std::ranges::count(slots, Slot::kSpecial, &Slot::kind));
}

void check_text(std::string_view input, std::string_view name) {
  if (input.size() > UINT32_MAX) {
    fail(Code::kInvalidArgument, "{} has {} bytes, but the most is {}; shorten it", name, input.size(),
         UINT32_MAX);
  }
  if (const auto position = tokenize::find_invalid_utf8(input)) {
    fail(Code::kInvalidArgument, "{} is not valid UTF-8 at byte {} (0x{:02X}); send it as UTF-8", name,
         *position, static_cast<uint8_t>(input[*position]));
  }
}

// Cuts two texts to `room` tokens in all. The shorter keeps up to half, and the longer has the rest.
void cut_longest_first(Reading& first, Reading& second, size_t room) {
  std::vector<Token>& shorter = first.count > second.count ? second.tokens : first.tokens;
  std::vector<Token>& longer = first.count > second.count ? first.tokens : second.tokens;
  shorter.resize(std::min(shorter.size(), room / 2));
  longer.resize(std::min(longer.size(), room - shorter.size()));
}

// Moves a token's offsets in by as many characters of `source` as the token has spaces at each end.
void trim_offsets(std::string_view source, const Token& token, bool keep_prefix, TokenDetail& detail) {
  // An added token may have taken the spaces beside it.
  const std::string_view spelling =
      token.added ? source.substr(detail.begin, detail.end - detail.begin) : detail.text;
  const auto is_blank = [&](size_t position) {
    const char32_t code = tokenize::char_at(spelling, position);
    return code == tokenize::kByteChars[' '] || tokenize::is(tokenize::kSpace, code);
  };
  size_t begin = detail.begin;
  size_t end = detail.end;
  size_t leading = 0;
  for (size_t position = 0; position < spelling.size() && is_blank(position); ++leading) {
    tokenize::next_char(spelling, position);
  }
  if (keep_prefix && leading == 1) leading = 0;
  for (; leading > 0 && begin < end; --leading) tokenize::next_char(source, begin);
  for (size_t position = spelling.size(); position > 0 && begin < end;
       end = tokenize::previous_char(source, end)) {
    position = tokenize::previous_char(spelling, position);
    if (!is_blank(position)) break;
  }
  detail.begin = static_cast<uint32_t>(begin);
  detail.end = static_cast<uint32_t>(end);
}

void append_details(const Tokenizer::Parts& parts, std::string_view source, const std::vector<Token>& tokens,
                    std::vector<TokenDetail>& details) {
  const Trim trim = parts.post_processor.trim;
  for (const Token& token : tokens) {
    details.push_back({.text = parts.pipeline.spelling(token.id),
                       .begin = token.origin.begin,
                       .end = token.origin.end,
                       .word = std::abs(token.word - tokens.front().word)});
    if (trim == Trim::kNever) continue;
    const bool is_first = &token == tokens.data() || token.origin.begin == 0;
    trim_offsets(source, token, is_first && trim == Trim::kExceptPrefix, details.back());
  }
}

// `texts` is one text or a pair.
Encoding encode_texts(const Tokenizer::Parts& parts, std::span<const std::string_view> texts,
                      const EncodeOptions& options) {
  const Template& slots = texts.size() == 1 ? parts.post_processor.single : parts.post_processor.pair;
  const size_t special = options.add_special_tokens ? count_special(slots) : 0;
  if (options.max_tokens < special) {
    fail(Code::kInvalidArgument, "a limit of {} tokens has no room for the {} special tokens; raise it",
         options.max_tokens, special);
  }

  const bool backwards = options.side == TruncationSide::kLeft;
  const size_t room = options.max_tokens - special;
  std::array<Reading, 2> readings;
  auto& [first, second] = readings;
  const auto read = [&](bool count_all) {
    for (size_t i = 0; i < texts.size(); ++i) {
      readings[i] = parts.pipeline.read(
          texts[i],
          {.most = room, .backwards = backwards, .count_all = count_all, .origins = options.details});
    }
  };
  read(options.count_all);
  // An odd token goes to the longer text, and only reading both to the end tells which that is.
  if (first.count > room && second.count > room && room % 2 == 1 && !options.count_all) read(true);
  const size_t length = special + first.count + second.count;

  Encoding encoding;
  encoding.truncated = length > options.max_tokens;
  if (encoding.truncated) cut_longest_first(first, second, room);
  if (backwards) {
    std::ranges::reverse(first.tokens);
    std::ranges::reverse(second.tokens);
  }

  encoding.ids.reserve(std::min(length, options.max_tokens));
  encoding.type_ids.reserve(encoding.ids.capacity());
  if (options.details) encoding.details.reserve(encoding.ids.capacity());
  std::optional<int32_t> text_end;  // The id of the last token of the text before.
  for (const Slot& slot : slots) {
    if (slot.kind != Slot::kSpecial) {
      const std::vector<Token>& tokens = readings[slot.kind].tokens;
      for (const Token& token : tokens) encoding.ids.push_back(token.id);
      if (options.details) append_details(parts, texts[slot.kind], tokens, encoding.details);
      text_end = tokens.empty() ? std::nullopt : std::optional(tokens.back().id);
    } else if (options.add_special_tokens && !(slot.unless_repeated && text_end == slot.id)) {
      encoding.ids.push_back(slot.id);
      if (options.details) encoding.details.push_back({.text = slot.spelling, .special = true});
    }
    encoding.type_ids.resize(encoding.ids.size(), slot.type_id);
  }
  if (!encoding.truncated) {
    encoding.full_length = encoding.ids.size();
  } else if (options.count_all) {
    encoding.full_length = length;
  }
  return encoding;
}

}  // namespace

Encoding Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  check_text(text, "the text");
  return encode_texts(*parts_, std::array{text}, options);
}

Encoding Tokenizer::encode_pair(std::string_view first, std::string_view second,
                                const EncodeOptions& options) const {
  check_text(first, "the first text");
  check_text(second, "the second text");
  return encode_texts(*parts_, std::array{first, second}, options);
}

std::string Tokenizer::decode(std::span<const int32_t> ids, bool skip_special_tokens) const {
  std::vector<std::string> tokens;
  for (const int32_t id : ids) {
    const std::string_view spelling = parts_->pipeline.sought_spelling(id);
    if (!spelling.empty() && !(skip_special_tokens && is_special(id))) tokens.emplace_back(spelling);
  }
  return tokenize::run_decoders(parts_->clean_up,
                                {tokenize::run_decoders(parts_->decoders, std::move(tokens))});
}

std::string Tokenizer::join(std::span<const std::string_view> spellings) const {
  for (const std::string_view spelling : spellings) check_text(spelling, "a token");
  return tokenize::run_decoders(parts_->decoders, {spellings.begin(), spellings.end()});
}

std::string_view Tokenizer::token_text(int32_t id) const { return parts_->pipeline.spelling(id); }

std::optional<int32_t> Tokenizer::token_id(std::string_view spelling) const {
  const int32_t id = parts_->pipeline.find(spelling);
  return id == tokenize::kNoToken ? std::nullopt : std::optional(id);
}

const SpecialIds& Tokenizer::special_ids() const { return parts_->special_ids; }

bool Tokenizer::is_special(int32_t id) const { return parts_->pipeline.is_special(id); }

bool Tokenizer::uses_type_ids() const { return parts_->uses_type_ids; }

bool Tokenizer::marks_subwords() const { return parts_->pipeline.model().marks_subwords(); }

int32_t Tokenizer::vocabulary_size() const {
  int32_t limit = parts_->pipeline.id_limit();
  for (const Template* slots : {&parts_->post_processor.single, &parts_->post_processor.pair}) {
    for (const Slot& slot : *slots) limit = std::max(limit, slot.id + 1);
  }
  return limit;
}

size_t Tokenizer::special_token_count(bool pair) const {
  return count_special(pair ? parts_->post_processor.pair : parts_->post_processor.single);
}

std::optional<size_t> Tokenizer::model_max_length() const { return parts_->model_max_length; }

TruncationSide Tokenizer::truncation_side() const { return parts_->truncation_side; }

}  // namespace fuseline
