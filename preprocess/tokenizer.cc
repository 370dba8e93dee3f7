#include "preprocess/tokenizer.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <span>

#include "base/status.h"
#include "preprocess/text/parts.h"

namespace fuseline {
namespace {

using tokenize::Reading;
using tokenize::Slot;
using tokenize::Template;
using tokenize::Token;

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

void append_text(const tokenize::Pipeline& pipeline, const std::vector<Token>& tokens, bool details,
                 Encoding& encoding) {
  for (const Token& token : tokens) {
    encoding.ids.push_back(token.id);
    if (!details) continue;
    encoding.details.push_back({.text = pipeline.spelling(token.id),
                                .begin = token.origin.begin,
                                .end = token.origin.end,
                                .word = std::abs(token.word - tokens.front().word)});
  }
}

// `texts` is one text or a pair.
Encoding encode_texts(const Tokenizer::Parts& parts, std::span<const std::string_view> texts,
                      const EncodeOptions& options) {
  const Template& slots = texts.size() == 1 ? parts.templates.single : parts.templates.pair;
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
  encoding.full_length = encoding.truncated && !options.count_all ? 0 : length;
  if (encoding.truncated) cut_longest_first(first, second, room);
  if (backwards) {
    std::ranges::reverse(first.tokens);
    std::ranges::reverse(second.tokens);
  }

  encoding.ids.reserve(std::min(length, options.max_tokens));
  encoding.type_ids.reserve(encoding.ids.capacity());
  for (const Slot& slot : slots) {
    if (slot.kind != Slot::kSpecial) {
      append_text(parts.pipeline, readings[slot.kind].tokens, options.details, encoding);
    } else if (options.add_special_tokens) {
      encoding.ids.push_back(slot.id);
      if (options.details) encoding.details.push_back({.text = slot.spelling, .special = true});
    }
    encoding.type_ids.resize(encoding.ids.size(), slot.type_id);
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

std::string_view Tokenizer::token_text(int32_t id) const { return parts_->pipeline.spelling(id); }

std::optional<int32_t> Tokenizer::token_id(std::string_view spelling) const {
  const int32_t id = parts_->pipeline.find(spelling);
  return id == tokenize::kNoToken ? std::nullopt : std::optional(id);
}

const SpecialIds& Tokenizer::special_ids() const { return parts_->special_ids; }

bool Tokenizer::uses_type_ids() const { return parts_->uses_type_ids; }

bool Tokenizer::marks_subwords() const { return parts_->marks_subwords; }

int32_t Tokenizer::vocabulary_size() const {
  int32_t limit = parts_->pipeline.id_limit();
  for (const Template* slots : {&parts_->templates.single, &parts_->templates.pair}) {
    for (const Slot& slot : *slots) limit = std::max(limit, slot.id + 1);
  }
  return limit;
}

size_t Tokenizer::special_token_count(bool pair) const {
  return count_special(pair ? parts_->templates.pair : parts_->templates.single);
}

std::optional<size_t> Tokenizer::model_max_length() const { return parts_->model_max_length; }

TruncationSide Tokenizer::truncation_side() const { return parts_->truncation_side; }

}  // namespace fuseline
