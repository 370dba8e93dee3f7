#include "server/http/json_writer.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "server/escape.h"

namespace fuseline {
namespace {

constexpr size_t kMostFloatChars = 17;   // "-1.17549435e-38" has 15, and a whole number at most 15 and ".0".
constexpr size_t kMostDoubleChars = 26;  // "-2.2250738585072014e-308" has 24.

// Returns the end of what it wrote.
template <typename Real>
char* write_real(char* to, size_t room, Real value) {
  char* end = std::to_chars(to, to + room, value).ptr;
  const bool looks_whole = (value == 0 || std::abs(value) >= 1) &&
                           std::none_of(to, end, [](char c) { return c == '.' || c == 'e'; });
  return looks_whole ? std::copy_n(".0", 2, end) : end;
}

}  // namespace

JsonWriter& JsonWriter::literal(std::string_view value) {
  const char last = bytes_.empty() ? '[' : bytes_.back();
  if (last != '[' && last != '{' && last != ':') bytes_ += ',';
  bytes_ += value;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  bytes_ += bracket;
  return *this;
}

char* JsonWriter::extend(size_t bytes) {
  bytes_.resize(bytes_.size() + bytes);
  return bytes_.data() + bytes_.size() - bytes;
}

void JsonWriter::reserve(size_t bytes) { bytes_.reserve(bytes_.size() + bytes); }

std::string JsonWriter::take() {
  if (!bytes_.empty()) bytes_ += '\n';
  return std::exchange(bytes_, {});
}

JsonWriter& JsonWriter::key(std::string_view name) {
  literal("\"").bytes_.append(name).append("\":");
  return *this;
}

JsonWriter& JsonWriter::any_key(std::string_view name) { return string(name).close(':'); }

JsonWriter& JsonWriter::string(std::string_view bytes) { return literal(json_string(bytes)); }

JsonWriter& JsonWriter::base64(std::string_view bytes) {
  constexpr size_t kPart = 3 << 20;  // OpenSSL counts in an int.
  literal("\"");
  for (size_t at = 0; at < bytes.size(); at += kPart) {
    const std::string_view part = bytes.substr(at, kPart);
    // It ends with a zero byte, which falls on the string's own.
    EVP_EncodeBlock(reinterpret_cast<unsigned char*>(extend((part.size() + 2) / 3 * 4)),
                    reinterpret_cast<const unsigned char*>(part.data()), static_cast<int>(part.size()));
  }
  return close('"');
}

JsonWriter& JsonWriter::number(float value) {
  std::array<char, kMostFloatChars> digits{};
  return literal({digits.data(), write_real(digits.data(), digits.size(), value)});
}

JsonWriter& JsonWriter::number(double value) {
  std::array<char, kMostDoubleChars> digits{};
  return literal({digits.data(), write_real(digits.data(), digits.size(), value)});
}

JsonWriter& JsonWriter::numbers(std::span<const float> values) {
  open_list();
  char* next = extend(values.size() * (kMostFloatChars + 1));
  for (const float value : values) {
    next = write_real(next, kMostFloatChars, value);
    *next++ = ',';
  }
  bytes_.resize(next - bytes_.data() - (values.empty() ? 0 : 1));
  return close_list();
}

}  // namespace fuseline
