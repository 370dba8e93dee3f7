#include "quantize/own_samples.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <fstream>
#include <random>

#include "base/ascii.h"
#include "base/status.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostTextBytes = size_t{16} << 20;

bool has_extension(const fs::path& file, std::initializer_list<std::string_view> extensions) {
  return std::ranges::find(extensions, ascii_lower(file.extension().string())) != extensions.end();
}

bool is_image(const fs::path& file) { return has_extension(file, {".jpg", ".jpeg", ".png", ".webp"}); }

void append_utf8(char32_t code, std::string& out) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto point = static_cast<utf8proc_int32_t>(code);
  out.append(
      bytes.begin(),
      bytes.begin() + utf8proc_encode_char(utf8proc_codepoint_valid(point) ? point : 0xfffd, bytes.data()));
}

std::string from_utf16(std::string_view bytes) {
  const size_t high = bytes.starts_with("\xFE") ? 0 : 1;
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<uint8_t>(bytes[at + high]) << 8 | static_cast<uint8_t>(bytes[at + 1 - high]);
  };
  std::string out;
  for (size_t at = 2; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code >> 10 == 0x36 && at + 3 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    append_utf8(code, out);
  }
  return out;
}

std::string from_windows_1252(std::string_view bytes) {
  constexpr std::u32string_view kFrom128 = U"€�‚ƒ„…†‡ˆ‰Š‹Œ�Ž��‘’“”•–—˜™š›œ�žŸ";
  std::string out;
  for (const unsigned char byte : bytes)
    append_utf8(byte >= 128 && byte < 160 ? kFrom128[byte - 128] : byte, out);
  return out;
}

bool is_utf8(std::string_view bytes) {
  for (utf8proc_int32_t code = 0; !bytes.empty();) {
    const auto length =
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &code);
    if (length < 0) return false;
    bytes.remove_prefix(length);
  }
  return true;
}

// In UTF-8, and of a longer file, whole lines.
std::string read_text(const fs::path& file, size_t most, const Warn& warn) {
  std::string content = read_start(file, most);
  const bool cut = content.size() == most;
  if (content.starts_with("\xFF\xFE") || content.starts_with("\xFE\xFF")) content = from_utf16(content);
  if (content.starts_with("\xEF\xBB\xBF")) content.erase(0, 3);
  if (cut) content.resize(std::min(content.find_last_of("\r\n"), content.size()));
  if (content.find('\0') != std::string::npos) {
    fail(Code::kDataLoss, "{} is not plain text; save it uncompressed, as lines, CSV or JSON Lines in UTF-8",
         file.string());
  }
  if (is_utf8(content)) return content;
  warn(text("{} is not UTF-8, so it is read as Windows-1252", file.string()));
  return from_windows_1252(content);
}

}  // namespace

SampleFiles find_sample_files(const fs::path& path) {
  std::error_code error;
  SampleFiles files;
  if (!fs::is_directory(path, error)) {
    (is_image(path) ? files.images : files.texts).push_back(path);
  } else {
    fs::recursive_directory_iterator entry(path, fs::directory_options::skip_permission_denied, error);
    for (; !error && entry != fs::end(entry); entry.increment(error)) {
      const fs::path& file = entry->path();
      std::error_code broken_link;
      if (file.filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (entry->is_regular_file(broken_link)) {
        if (is_image(file)) files.images.push_back(file);
        if (has_extension(file, {".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".ndjson"}))
          files.texts.push_back(file);
      }
    }
  }
  if (error) fail(Code::kNotFound, "cannot read {}: {}", path.string(), error.message());
  for (std::vector<fs::path>* list : {&files.texts, &files.images}) {
    std::ranges::sort(*list);
    std::ranges::shuffle(*list, std::mt19937());
  }
  return files;
}

std::string read_start(const fs::path& file, size_t most) {
  std::ifstream stream(file, std::ios::binary);
  std::string content;
  std::array<char, 16384> buffer{};
  while (stream && content.size() < most) {
    stream.read(buffer.data(), static_cast<std::streamsize>(std::min(buffer.size(), most - content.size())));
    content.append(buffer.data(), stream.gcount());
  }
  if (!stream && !stream.eof())
    fail(Code::kNotFound, "cannot read {}: {}", file.string(), std::generic_category().message(errno));
  return content;
}

std::vector<SampleText> read_sample_texts(const fs::path& file, const Warn& warn) {
  const bool whole = has_extension(file, {".json"});  // Its start alone would not parse.
  const std::string content = read_text(file, whole ? std::string::npos : kMostTextBytes, warn);
  if (has_extension(file, {".csv", ".tsv"})) return texts_of(delimited_table(content));
  if (has_extension(file, {".jsonl", ".ndjson"}))
    return texts_of(json_lines_table(content, file.string(), warn));
  if (whole) return texts_of(json_table(content, file.string(), warn));
  return texts_of(table_of_lines(content));
}

}  // namespace fuseline
