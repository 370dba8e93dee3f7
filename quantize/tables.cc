#include "quantize/tables.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/status.h"
#include "models/config.h"

namespace fuseline {
namespace {

bool is_blank(std::string_view field) { return field.find_first_not_of(" \t\r\n") == std::string_view::npos; }

// Takes from `rest` what comes before the first of `ends`.
std::string_view take_until(std::string_view& rest, std::string_view ends) {
  const std::string_view taken = rest.substr(0, rest.find_first_of(ends));
  rest.remove_prefix(taken.size());
  return taken;
}

// Gaps between words, or in a script that has none, about one a character.
size_t word_gaps(std::string_view field) {
  return std::ranges::count_if(field, [](unsigned char c) { return c == ' ' || c >= 0xe0; });
}

char guess_separator(std::string_view content) {
  std::map<char, int> counts;
  bool quoted = false;
  for (const char c : content) {
    quoted ^= c == '"';
    if (!quoted && (c == '\n' || c == '\r')) break;
    if (!quoted) ++counts[c];
  }
  if (counts['\t'] > 0) return '\t';
  if (counts[';'] + counts[','] == 0) return '\0';  // One column, whose commas may not be quoted.
  return counts[';'] >= counts[','] ? ';' : ',';
}

// A field that only starts with a quotation mark, as in a TSV file that quotes nothing, is taken as written.
std::string take_field(std::string_view& rest, std::string_view ends) {
  std::string field;
  std::string_view after = rest;
  while (after.starts_with('"')) {
    if (after.size() < rest.size()) field += '"';
    after.remove_prefix(1);
    field += take_until(after, "\"");
    if (after.empty()) break;
    after.remove_prefix(1);
    if (after.empty() || ends.find(after.front()) != std::string_view::npos) {
      rest = after;
      return field;
    }
  }
  return std::string(take_until(rest, ends));
}

// The first text of a list stands for it: {"query": "...", "passages": ["...", ...]}.
std::string field_of(const Config& value) {
  const Config first = value.is_list() && !value.empty() ? value.items().front() : value;
  return first.is_string() ? first.string() : "";
}

std::vector<Config> json_lines(std::string_view content, const std::string& file, const Warn& warn) {
  std::vector<Config> rows;
  std::vector<int> skipped;
  for (int number = 1; !content.empty(); ++number) {
    const std::string_view line = take_until(content, "\r\n");
    content.remove_prefix(std::min<size_t>(content.size(), content.starts_with("\r\n") ? 2 : 1));
    try {
      if (!is_blank(line)) rows.push_back(Config::parse(line, file));
    } catch (const Error&) {
      skipped.push_back(number);
    }
  }
  if (rows.empty() && !skipped.empty())
    fail(Code::kDataLoss, "no line of {} is JSON; give a text a line the extension .txt", file);
  constexpr size_t kMostNamed = 10;
  for (size_t i = 0; i < std::min(skipped.size(), kMostNamed); ++i)
    warn(text("skipping line {} of {}, which is not JSON", skipped[i], file));
  if (skipped.size() > kMostNamed)
    warn(text("skipping {} more such lines of {}", skipped.size() - kMostNamed, file));
  return rows;
}

Table table_of(const std::vector<Config>& values) {
  Table table;
  std::map<std::string, size_t> columns;
  for (const Config& value : values) {
    std::vector<std::string>& row = table.emplace_back();
    if (value.is_list()) {
      for (const Config& item : value.items()) row.push_back(field_of(item));
    } else if (!value.is_object()) {
      row.push_back(field_of(value));
    } else {
      for (const auto& [key, member] : value.members()) {
        const size_t column = columns.try_emplace(key, columns.size()).first->second;
        row.resize(std::max(row.size(), column + 1));
        row[column] = field_of(member);
      }
    }
  }
  return table;
}

// A list, or a column as pandas saves one: {"0": ..., "1": ...}.
std::vector<Config> rows_in(const Config& member) {
  if (member.is_list()) return member.items();
  std::vector<Config> rows;
  if (!member.is_object()) return rows;
  for (const auto& [key, value] : member.members()) {
    if (key.find_first_not_of("0123456789") != std::string::npos) return {};
    rows.push_back(value);
  }
  return rows;
}

// Both have as many rows.
void add_columns(const Table& more, Table& table) {
  size_t width = 0;
  for (const std::vector<std::string>& row : table) width = std::max(width, row.size());
  for (size_t i = 0; i < table.size(); ++i) {
    table[i].resize(width);
    table[i].insert(table[i].end(), more[i].begin(), more[i].end());
  }
}

}  // namespace

Table table_of_lines(std::string_view content) {
  Table table;
  for (; !content.empty(); content.remove_prefix(content.empty() ? 0 : 1))
    table.push_back({std::string(take_until(content, "\r\n"))});
  return table;
}

Table delimited_table(std::string_view content) {
  const std::string ends = {guess_separator(content), '\r', '\n'};
  Table table(1);
  for (; !content.empty(); content.remove_prefix(content.empty() ? 0 : 1)) {
    table.back().push_back(take_field(content, ends));
    if (!content.starts_with(ends.front())) table.emplace_back();
  }
  if (std::ranges::none_of(table.front(), word_gaps)) table.erase(table.begin());
  return table;
}

Table json_lines_table(std::string_view content, const std::string& file, const Warn& warn) {
  return table_of(json_lines(content, file, warn));
}

Table json_table(std::string_view content, const std::string& file, const Warn& warn) {
  Config whole;
  try {
    whole = Config::parse(content, file);
  } catch (const Error&) {
    // Some tools save JSON Lines as .json. Their first line is a whole object.
    if (!content.substr(0, content.find_first_of("\r\n")).ends_with('}')) throw;
    return json_lines_table(content, file, warn);
  }
  if (whole.is_list()) return table_of(whole.items());
  // Its longest lists stand side by side, since each may be a column.
  Table table;
  for (const auto& [key, member] : whole.members()) {
    const std::vector<Config> rows = rows_in(member);
    if (rows.size() > table.size()) table.assign(rows.size(), {});
    if (rows.size() == table.size()) add_columns(table_of(rows), table);
  }
  return table.empty() ? table_of({whole}) : table;
}

std::vector<SampleText> texts_of(const Table& table) {
  struct Column {
    size_t gaps = 0;
    size_t bytes = 0;
    size_t phrases = 0;  // Fields of three words or more; a date and a time are two.
    size_t index = 0;
  };
  std::vector<Column> columns = {{.index = 0}, {.index = 1}};
  for (const std::vector<std::string>& row : table) {
    while (columns.size() < row.size()) columns.push_back({.index = columns.size()});
    for (size_t i = 0; i < row.size(); ++i) {
      const size_t gaps = word_gaps(row[i]);
      columns[i].gaps += gaps;
      columns[i].bytes += row[i].size();
      columns[i].phrases += gaps >= 2 ? 1 : 0;
    }
  }
  std::ranges::sort(columns, std::greater(), [](const Column& c) { return std::pair(c.gaps, c.bytes); });
  const bool paired = 2 * columns[1].phrases > columns[0].phrases;

  std::vector<SampleText> texts;
  for (const std::vector<std::string>& row : table) {
    const auto field = [&](const Column& column) {
      return column.index < row.size() ? row[column.index] : "";
    };
    if (!is_blank(field(columns[0]))) texts.push_back({field(columns[0]), paired ? field(columns[1]) : ""});
  }
  return texts;
}

}  // namespace fuseline
