#include "preprocess/text_stream.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace fuseline {
namespace {

// A character whose other bytes may follow, and the beginnings of all that `tidy_spaces_decoder` rewrites.
constexpr std::array<std::string_view, 6> kOpenEnds = {"\uFFFD", " ", "'", " n", "'v", "'r"};

bool may_change(std::string_view decoded, std::string_view last_token) {
  // One bad byte spoils a whole run of tokens such as <0x0A>, and not only its end.
  if (last_token.starts_with("<0x")) return true;
  return std::ranges::any_of(kOpenEnds, [&](std::string_view end) { return decoded.ends_with(end); });
}

}  // namespace

std::string TextStream::add(std::span<const int32_t> ids, bool last) {
  for (const int32_t id : ids) {
    if (!tokenizer_->is_special(id) && !tokenizer_->token_text(id).empty()) window_.push_back(id);
  }
  if (window_.empty()) return {};
  std::string decoded = tokenizer_->decode(window_, /*skip_special_tokens=*/true);
  if (!last && (decoded.size() <= given_ || may_change(decoded, tokenizer_->token_text(window_.back()))))
    return {};

  size_t given = std::min(std::exchange(given_, decoded.size()), decoded.size());
  // A decoder of the tokenizer's own may rewrite what has been given. The piece must then at least be UTF-8.
  while (given < decoded.size() && (decoded[given] & 0xC0) == 0x80) ++given;
  const int32_t newest = window_.back();
  if (const size_t alone = tokenizer_->decode({&newest, 1}, /*skip_special_tokens=*/true).size(); alone > 0) {
    window_ = {newest};
    given_ = alone;
  }
  return decoded.erase(0, given);
}

}  // namespace fuseline
