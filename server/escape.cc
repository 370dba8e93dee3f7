#include "server/escape.h"

#include <utf8_validity.h>

#include <algorithm>
#include <cctype>

#include "base/status.h"

namespace fuseline {
namespace {

// Calls `visit(byte, valid)` for each byte, where `valid` says that it is part of a whole character.
template <typename Visitor>
void each_byte(std::string_view bytes, Visitor visit) {
  while (!bytes.empty()) {
    const size_t valid = valid_utf8_bytes(bytes);
    for (const char byte : bytes.substr(0, valid)) visit(static_cast<unsigned char>(byte), true);
    if (valid == bytes.size()) return;
    visit(static_cast<unsigned char>(bytes[valid]), false);
    bytes.remove_prefix(valid + 1);
  }
}

bool is_control(unsigned byte) { return byte < 0x20 || byte == 0x7f; }

}  // namespace

size_t valid_utf8_bytes(std::string_view bytes) { return utf8_range::SpanStructurallyValid(bytes); }

int64_t count_code_points(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](unsigned char byte) { return (byte & 0xc0U) != 0x80; });
}

std::string printable(std::string_view bytes) {
  std::string out;
  each_byte(bytes, [&](unsigned byte, bool valid) {
    if (valid && !is_control(byte)) {
      out += static_cast<char>(byte);
    } else {
      out += text("\\x{:02x}", byte);
    }
  });
  return out;
}

std::string abridged(std::string_view bytes, size_t max_bytes) {
  std::string line(bytes.substr(0, max_bytes));
  if (bytes.size() > max_bytes) line += bytes.substr(std::max(max_bytes, bytes.size() - max_bytes));
  line = printable(line);
  if (line.size() <= max_bytes) return line;

  const auto inside_character = [&](size_t at) {
    return (static_cast<unsigned char>(line[at]) & 0xc0U) == 0x80;
  };
  size_t head = max_bytes / 2;
  size_t tail = line.size() - head;
  while (inside_character(head)) --head;
  while (inside_character(tail)) ++tail;
  return line.substr(0, head) + "..." + line.substr(tail);
}

std::string json_string(std::string_view bytes) {
  std::string out = "\"";
  each_byte(bytes, [&](unsigned byte, bool valid) {
    if (!valid || is_control(byte)) {
      out += text("\\u{:04x}", valid ? byte : 0xfffdU);
      return;
    }
    if (byte == '"' || byte == '\\') out += '\\';
    out += static_cast<char>(byte);
  });
  return out + '"';
}

std::string shell_word(std::string_view word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 ||
           std::string_view("_-./:").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return std::string(word);
  std::string out = "'";
  for (const char c : word) out += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return out + '\'';
}

std::string without_byte_order_mark(std::string_view bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return std::string(bytes.substr(3));
  if (!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF")) return std::string(bytes);
  std::string ascii(bytes.substr(2));
  std::erase(ascii, '\0');
  return ascii;
}

}  // namespace fuseline
