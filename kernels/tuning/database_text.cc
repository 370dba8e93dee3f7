#include <algorithm>
#include <cerrno>
#include <charconv>
#include <fstream>
#include <optional>
#include <sstream>

#include "base/status.h"
#include "kernels/include/chooser.h"
#include "kernels/tuning/database.h"

namespace fuseline::tuning {
namespace {

constexpr std::string_view kMagic = "fuseline-tuning";
constexpr int kFormat = 1;
constexpr std::string_view kRevisionKey = "revision=";
constexpr std::string_view kDropped = "dropped";
constexpr int kWarningsShown = 5;
constexpr size_t kLargestFile = size_t{16} << 20;

using Words = std::vector<std::string>;

// Less any comment. A bracket is a word of its own.
Words words_of(std::string_view line) {
  std::string spaced;
  for (const char c : line.substr(0, line.find('#'))) {
    spaced += c == '[' || c == ']' ? std::string{' ', c, ' '} : std::string{c};
  }
  std::istringstream in(spaced);
  Words words;
  for (std::string word; in >> word;) words.push_back(word);
  return words;
}

std::string joined(std::span<const std::string> words) {
  std::string line;
  for (const std::string& word : words) line += line.empty() ? word : ' ' + word;
  return line;
}

std::optional<int> positive_number(std::string_view digits) {
  int number = 0;
  const char* end = std::to_address(digits.end());
  const auto parsed = std::from_chars(std::to_address(digits.begin()), end, number);
  return parsed.ptr == end && number > 0 ? std::optional(number) : std::nullopt;
}

bool is_plain(const std::string& word) {
  return std::ranges::all_of(word, [](char c) { return c > ' ' && c <= '~' && c != '[' && c != ']'; });
}

bool is_key(const std::string& word) { return word.find('=') != std::string::npos; }

// The lines after the first. Each method throws for a line that it passes over.
class Reader {
 public:
  void read(const Words& words) { words.front() == "[" ? begin_section(words) : add_entry(words); }

  Database database;

 private:
  // [ARCHITECTURE... revision=N]
  void begin_section(const Words& words) {
    section_ = nullptr;
    in_bad_section_ = true;
    const bool whole = words.size() > 3 && words.back() == "]" && words.end()[-2].starts_with(kRevisionKey);
    const auto revision = whole ? positive_number(words.end()[-2].substr(kRevisionKey.size())) : std::nullopt;
    if (!revision || !std::all_of(words.begin() + 1, words.end() - 1, is_plain))
      fail(Code::kDataLoss, "expected [ARCHITECTURE revision=N], so this section is passed over");
    if (*revision != kKernelRevision) {
      fail(Code::kDataLoss,
           "this section is stale, and passed over: it is for revision {} of the kernels, and these are "
           "revision {}",
           *revision, kKernelRevision);
    }
    section_ = &database.sections[joined(std::span(words).subspan(1, words.size() - 3))];
  }

  // OP KEY=VALUE... FIRST-LAST CANDIDATE, with "dropped" in place of the lengths for a faulty candidate.
  void add_entry(const Words& words) {
    if (section_ == nullptr && in_bad_section_) return;
    if (section_ == nullptr) fail(Code::kDataLoss, "this entry is in no section, and is passed over");
    if (words.size() < 3 || !std::ranges::all_of(words, is_plain) || is_key(words.front()) ||
        is_key(words.back()) || !std::all_of(words.begin() + 1, words.end() - 2, is_key)) {
      fail(Code::kDataLoss, "expected OP KEY=VALUE... FIRST-LAST CANDIDATE, so this line is passed over");
    }
    const std::string problem = joined(std::span(words).first(words.size() - 2));
    const std::string_view lengths = words.end()[-2];
    if (lengths == kDropped) {
      (*section_)[problem].drop(words.back());
      return;
    }
    const size_t dash = lengths.find('-');
    const auto first = positive_number(lengths.substr(0, dash));
    const auto last = dash == std::string_view::npos ? first : positive_number(lengths.substr(dash + 1));
    if (!first || !last || *first > *last)
      fail(Code::kDataLoss, "expected lengths such as 65-128, not {:.40}, so this line is passed over",
           lengths);
    (*section_)[problem].set({*first, *last, words.back()});
  }

  Database::Section* section_ = nullptr;
  bool in_bad_section_ = false;  // Its heading was reported, which is enough.
};

// Empty if the file can be read.
std::string objection_to_heading(const Words& words) {
  if (words.size() != 2 || words[0] != kMagic || !positive_number(words[1]))
    return text("it does not begin with \"{} {}\"", kMagic, kFormat);
  if (positive_number(words[1]) != kFormat)
    return text("it has format {}, and this version reads format {}", words[1], kFormat);
  return {};
}

}  // namespace

Database parse_database(std::string_view content, std::string_view origin, const Warn& warn) {
  if (content.starts_with("\xEF\xBB\xBF")) content.remove_prefix(3);
  std::istringstream in{std::string(content)};
  std::string line;
  int number = 0;
  Words heading;
  for (; heading.empty() && std::getline(in, line); ++number) heading = words_of(line);
  if (const std::string objection = objection_to_heading(heading); !objection.empty()) {
    warn(text("the tuning file {} is passed over: {}; fuseline tune writes a new one", origin, objection));
    return {};
  }

  Reader reader;
  int warnings = 0;
  while (std::getline(in, line)) {
    ++number;
    try {
      if (const Words words = words_of(line); !words.empty()) reader.read(words);
    } catch (const Error& error) {
      if (++warnings > kWarningsShown) continue;
      warn(text("the tuning file {}, line {}: {}; fuseline tune renews the file", origin, number,
                error.what()));
    }
  }
  if (warnings > kWarningsShown)
    warn(text("the tuning file {} has {} more such lines", origin, warnings - kWarningsShown));
  return std::move(reader.database);
}

Database read_database(const std::filesystem::path& file, const Warn& warn) {
  std::ifstream in(file, std::ios::binary);
  std::string content;
  for (std::string chunk(1 << 16, 0); in && content.size() <= kLargestFile;) {
    in.read(chunk.data(), std::ssize(chunk));
    content.append(chunk, 0, in.gcount());
  }
  if (in.eof()) return parse_database(content, file.string(), warn);
  warn(text("the tuning file {} is passed over: {}", file.string(),
            in ? "it is far too large to be one" : std::generic_category().message(errno)));
  return {};
}

std::string database_text(const Database& database) {
  std::string out = text("{} {}\n", kMagic, kFormat);
  for (const auto& [architecture, section] : database.sections) {
    out += text("\n[{} {}{}]\n", architecture, kRevisionKey, kKernelRevision);
    for (const auto& [problem, entry] : section) {
      for (const std::string& name : entry.dropped) out += text("{}  {}  {}\n", problem, kDropped, name);
      for (const Bin& bin : entry.bins())
        out += text("{}  {}-{}  {}\n", problem, bin.first, bin.last, bin.candidate);
    }
  }
  return out;
}

const Database& built_in_database() {
  constexpr std::string_view kText =
#include "built_in.inc"
      ;
  // A test holds it to having nothing to warn of.
  static const Database database = parse_database(kText, "built_in.txt", [](std::string_view) {});
  return database;
}

}  // namespace fuseline::tuning
