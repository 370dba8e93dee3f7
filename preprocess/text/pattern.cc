#include "preprocess/text/pattern.h"

#define ONIG_ESCAPE_REGEX_T_COLLISION
#define ONIG_ESCAPE_UCHAR_COLLISION
#include <oniguruma.h>

#include <algorithm>
#include <mutex>

#include "base/status.h"

namespace fuseline::tokenize {
namespace {

const OnigUChar* onig_bytes(std::string_view text) {
  return reinterpret_cast<const OnigUChar*>(text.empty() ? "" : text.data());
}

std::string onig_message(int code, OnigErrorInfo details = {}) {
  OnigUChar message[ONIG_MAX_ERROR_MESSAGE_LEN];
  return {message, message + onig_error_code_to_str(message, code, &details)};
}

struct FreeRegion {
  void operator()(OnigRegion* region) const { onig_region_free(region, 1); }
};

}  // namespace

Pattern Pattern::literal(std::string_view text) {
  Pattern pattern;
  pattern.source_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view source) {
  // Compiling fills tables that the whole library shares.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  OnigEncoding encoding = ONIG_ENCODING_UTF8;
  onig_initialize(&encoding, 1);

  OnigRegex compiled = nullptr;
  OnigErrorInfo details{};
  const OnigUChar* begin = onig_bytes(source);
  const int result = onig_new(&compiled, begin, begin + source.size(), ONIG_OPTION_NONE, encoding,
                              ONIG_SYNTAX_DEFAULT, &details);
  if (result != ONIG_NORMAL) {
    fail(Code::kDataLoss, "the regular expression \"{:.200}\" is malformed: {}", source,
         onig_message(result, details));
  }
  Pattern pattern = literal(source);
  pattern.regex_.reset(compiled, onig_free);
  return pattern;
}

bool Pattern::matches(char32_t code) const { return find(to_utf8(code), 0).has_value(); }

std::optional<Piece> Pattern::find(std::string_view text, size_t from) const {
  if (is_literal()) {
    const size_t begin = source_.empty() ? std::string_view::npos : text.find(source_, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return Piece{begin, begin + source_.size()};
  }
  thread_local const std::unique_ptr<OnigRegion, FreeRegion> region(onig_region_new());
  if (text.size() > INT32_MAX)
    fail(Code::kInvalidArgument, "a text of {} bytes is too long to search; shorten it", text.size());
  const OnigUChar* begin = onig_bytes(text);
  const OnigUChar* end = begin + text.size();
  const int result = onig_search(regex_.get(), begin, end, begin + from, end, region.get(), ONIG_OPTION_NONE);
  if (result == ONIG_MISMATCH) return std::nullopt;
  if (result < 0) {
    fail(Code::kInvalidArgument,
         "the tokenizer's regular expression gave up on a run of {} bytes ({}); shorten it",
         text.size() - from, onig_message(result));
  }
  // \K inside a look-behind can start a match before `from`.
  const size_t match_begin = std::max(from, static_cast<size_t>(region->beg[0]));
  return Piece{match_begin, std::max(match_begin, static_cast<size_t>(region->end[0]))};
}

}  // namespace fuseline::tokenize
