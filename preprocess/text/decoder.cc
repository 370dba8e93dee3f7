#include "preprocess/text/decoder.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "preprocess/text/byte_level.h"

namespace fuseline::tokenize {
namespace {

using Spellings = std::vector<std::string>;

constexpr std::string_view kReplacementChar = "\uFFFD";

std::string concatenate(const Spellings& tokens) {
  std::string joined;
  for (const std::string& token : tokens) joined += token;
  return joined;
}

void replace_all(std::string& text, const Pattern& pattern, std::string_view replacement) {
  std::string result;
  size_t done = 0;
  pattern.for_each_match(text, [&](size_t begin, size_t end) {
    result.append(text, done, begin - done).append(replacement);
    done = end;
  });
  text = std::move(result.append(text, done));
}

void tidy_spaces(std::string& text) {
  for (const std::string_view spaced :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"}) {
    if (text.find(spaced) == std::string::npos) continue;
    replace_all(text, Pattern::literal(spaced), spaced == " ' " ? "'" : spaced.substr(1));
  }
}

// How many bytes at the start of a malformed sequence could have begun a character; at least one.
size_t malformed_size(std::string_view bytes) {
  const auto could_begin = [&](size_t size) {
    for (std::string whole(bytes.substr(0, size)); whole.size() < 4;) {
      whole += '\x80';
      if (!find_invalid_utf8(whole)) return true;
    }
    return false;
  };
  size_t size = 1;
  while (size < bytes.size() && is_continuation(bytes[size]) && could_begin(size + 1)) ++size;
  return size;
}

std::string repair_utf8(std::string_view bytes) {
  std::string text;
  while (const auto bad = find_invalid_utf8(bytes)) {
    text.append(bytes.substr(0, *bad)).append(kReplacementChar);
    bytes.remove_prefix(*bad + malformed_size(bytes.substr(*bad)));
  }
  return text.append(bytes);
}

// An added token may have characters that stand for no byte, and is then taken as it is.
std::string bytes_spelt_by(const std::string& token) {
  std::string bytes;
  for (size_t position = 0; position < token.size();) {
    const auto* found = std::ranges::find(kByteChars, next_char(token, position));
    if (found == kByteChars.end()) return token;
    bytes.push_back(static_cast<char>(found - kByteChars.begin()));
  }
  return bytes;
}

// Of a token such as <0x0A>.
std::optional<char> byte_named_by(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  const bool is_hex = std::from_chars(&token[3], &token[5], byte, 16).ptr == &token[5];
  return is_hex ? std::optional(static_cast<char>(byte)) : std::nullopt;
}

template <typename Rewrite>
Decoder for_each_token(Rewrite rewrite) {
  return [rewrite = std::move(rewrite)](Spellings& tokens) {
    for (std::string& token : tokens) rewrite(token, &token == tokens.data());
  };
}

}  // namespace

std::string run_decoders(const Decoders& decoders, Spellings tokens) {
  for (const Decoder& decoder : decoders) decoder(tokens);
  return concatenate(tokens);
}

Decoder spacing_decoder() {
  return for_each_token([](std::string& token, bool is_first) {
    if (!is_first) token.insert(0, " ");
  });
}

Decoder word_piece_decoder(std::string prefix, bool clean_up) {
  return for_each_token([prefix = std::move(prefix), clean_up](std::string& token, bool is_first) {
    if (!is_first) token = token.starts_with(prefix) ? token.substr(prefix.size()) : " " + token;
    if (clean_up) tidy_spaces(token);
  });
}

Decoder metaspace_decoder(const MetaspaceOptions& options) {
  return for_each_token(
      [marker = Pattern::literal(to_utf8(options.marker)), options](std::string& token, bool is_first) {
        replace_all(token, marker, is_first && options.prefix != Prefix::kNever ? "" : " ");
      });
}

Decoder byte_level_decoder() {
  return [](Spellings& tokens) {
    std::ranges::transform(tokens, tokens.begin(), bytes_spelt_by);
    tokens = {repair_utf8(concatenate(tokens))};
  };
}

Decoder byte_fallback_decoder() {
  return [](Spellings& tokens) {
    Spellings result;
    std::string run;
    const auto end_run = [&] {
      if (find_invalid_utf8(run)) {
        result.insert(result.end(), run.size(), std::string(kReplacementChar));
      } else if (!run.empty()) {
        result.push_back(run);
      }
      run.clear();
    };
    for (std::string& token : tokens) {
      if (const auto byte = byte_named_by(token)) {
        run.push_back(*byte);
      } else {
        end_run();
        result.push_back(std::move(token));
      }
    }
    end_run();
    tokens = std::move(result);
  };
}

Decoder replace_decoder(Pattern pattern, std::string replacement) {
  return for_each_token(
      [pattern = std::move(pattern), replacement = std::move(replacement)](
          std::string& token, bool /*is_first*/) { replace_all(token, pattern, replacement); });
}

Decoder fuse_decoder() {
  return [](Spellings& tokens) { tokens = {concatenate(tokens)}; };
}

Decoder strip_decoder(char32_t code, size_t from_start, size_t from_end) {
  return for_each_token(
      [unwanted = to_utf8(code), from_start, from_end](std::string& token, bool /*is_first*/) {
        std::string_view rest = token;
        for (size_t i = 0; i < from_start && rest.starts_with(unwanted); ++i)
          rest.remove_prefix(unwanted.size());
        for (size_t i = 0; i < from_end && rest.ends_with(unwanted); ++i) rest.remove_suffix(unwanted.size());
        token = std::string(rest);
      });
}

Decoder trim_decoder() {
  return for_each_token([](std::string& token, bool /*is_first*/) {
    const auto is_space = [&](size_t position) {
      const char32_t code = char_at(token, position);
      return is(kSpace, code) || (code >= 0x1C && code <= 0x1F);
    };
    while (!token.empty() && is_space(previous_char(token, token.size())))
      token.resize(previous_char(token, token.size()));
    size_t begin = 0;
    while (begin < token.size() && is_space(begin)) next_char(token, begin);
    token.erase(0, begin);
  });
}

Decoder tidy_spaces_decoder() {
  return for_each_token([](std::string& token, bool /*is_first*/) { tidy_spaces(token); });
}

}  // namespace fuseline::tokenize
