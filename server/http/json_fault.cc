#include "server/http/json_fault.h"

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "base/ascii.h"
#include "base/status.h"
#include "server/escape.h"

namespace fuseline {
namespace {

// Where the beginning of a document, which is valid so far, leaves off.
class JsonPlace {
 public:
  explicit JsonPlace(std::string_view prefix) {
    size_t opened = 0;
    for (size_t i = 0; i < prefix.size(); ++i) {
      const char c = prefix[i];
      if (c == '"') {
        if (in_string_) last_string_ = prefix.substr(opened, i - opened);
        in_string_ = !in_string_;
        opened = i + 1;
      } else if (in_string_) {
        if (c == '\\') ++i;
      } else {
        follow(c);
      }
    }
  }

  bool in_string() const { return in_string_; }
  size_t depth() const { return levels_.size(); }

  // "inputs[1].text"
  std::string path() const {
    std::string path;
    for (const Level& level : levels_) {
      if (level.is_list) path += text("[{}]", level.index);
      if (!level.field.empty()) path.append(path.empty() ? "" : ".").append(abridged(level.field, 40));
    }
    return abridged(path, 100);
  }

 private:
  struct Level {
    bool is_list = false;
    size_t index = 0;
    std::string_view field;
  };

  void follow(char c) {
    if (c == '[' || c == '{') levels_.push_back({.is_list = c == '['});
    if (levels_.empty()) return;
    Level& level = levels_.back();
    if (c == ':') level.field = last_string_;
    if (c == ',') level = {.is_list = level.is_list, .index = level.index + 1};
    if (c == ']' || c == '}') levels_.pop_back();
  }

  std::vector<Level> levels_;
  std::string_view last_string_;
  bool in_string_ = false;
};

// A parser finds that a surrogate is alone at its escape, or up to two escapes later.
bool near_surrogate(std::string_view bytes, size_t offset) {
  const size_t from = offset - std::min<size_t>(offset, 12);
  const std::string around = ascii_lower(bytes.substr(from, offset - from + 4));
  const size_t escape = around.find("\\ud");
  return escape != std::string::npos && escape + 3 < around.size() && around[escape + 3] >= '8';
}

// What other languages allow and JSON does not, if `rest` begins with that. It is not empty.
std::string_view foreign_habit(std::string_view before, std::string_view rest) {
  before = before.substr(0, before.find_last_not_of(" \t\r\n") + 1);
  const auto begins = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view word) { return rest.starts_with(word); });
  };
  if (before.ends_with(',') && begins({"]", "}"})) return "; remove the comma before it";
  if (begins({"//", "/*", "#"})) return "; JSON has no comments";
  if (begins({"```"})) return "; send what is between the fences";
  if (begins({"'", "\u201c"})) return "; put strings in straight double quotes";
  if (begins({"NaN", "Infinity", "-Infinity"})) return "; JSON's numbers are finite";
  return begins({"True", "False", "None"}) ? "; write true, false or null" : "";
}

std::string json_fault_cause(std::string_view bytes, size_t offset, const JsonPlace& place,
                             size_t max_depth) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    return "it is UTF-16; encode it as UTF-8";
  const std::string_view rest = bytes.substr(offset);
  if (rest.empty()) return "it ends too soon";
  const auto byte = static_cast<unsigned char>(rest.front());
  if (valid_utf8_bytes(rest.substr(0, 4)) == 0) {
    return text("byte 0x{:02x} is not valid UTF-8; encode the body as UTF-8", byte);
  }
  const std::string_view start = rest.substr(0, std::min(rest.find_first_of("\r\n"), size_t{20}));
  const std::string shown = printable(start.substr(0, valid_utf8_bytes(start)));
  if (place.in_string()) {
    if (byte < 0x20) return text("a string holds a control character; write it as \\u{:04x}", byte);
    if (near_surrogate(bytes, offset)) {
      return "a string holds half of a surrogate pair, which is not valid Unicode; cut text between "
             "characters";
    }
    return text("a string has an unknown escape at `{}`; write a backslash as \\\\", shown);
  }
  if (place.depth() >= max_depth) {
    return text("it nests deeper than {} levels; flatten it, or raise --max-json-depth", max_depth);
  }
  return shown.empty() ? "the line ends too soon"
                       : text("`{}` cannot come here{}", shown, foreign_habit(bytes.substr(0, offset), rest));
}

}  // namespace

std::string explain_json_fault(std::string_view bytes, size_t offset, size_t max_depth) {
  offset = std::min(offset, valid_utf8_bytes(bytes));
  const std::string_view prefix = bytes.substr(0, offset);
  const JsonPlace place(prefix);
  const std::string path = place.path();
  const std::string_view line =
      prefix.substr(prefix.rfind('\n') + 1);  // All of it, if there is no line feed.
  return text("the body is not valid JSON at line {}, column {}{}: {}", std::ranges::count(prefix, '\n') + 1,
              count_code_points(line) + 1, path.empty() ? "" : ", in " + path,
              json_fault_cause(bytes, offset, place, max_depth));
}

}  // namespace fuseline
