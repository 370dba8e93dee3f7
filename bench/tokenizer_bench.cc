// Loading time, tokens a second, and the cost of texts that are cut, on one core by the CPU time that the
// process used.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <exception>
#include <fstream>
#include <string>
#include <vector>

#include "base/status.h"
#include "preprocess/tokenizer.h"

namespace fuseline {
namespace {

constexpr int kRounds = 5;
constexpr double kRoundSeconds = 0.2;
constexpr size_t kDocumentBytes = 2000;
constexpr size_t kHugeBytes = 1'000'000;
constexpr size_t kKeptTokens = 512;

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

std::vector<std::string> read_lines(const std::string& path) {
  std::ifstream file(path);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) lines.push_back(line);
  if (lines.empty()) fail(Code::kNotFound, "{} is missing or empty; give a file with one text a line", path);
  return lines;
}

std::vector<std::string> join_into_documents(const std::vector<std::string>& lines) {
  std::vector<std::string> documents(1);
  for (const std::string& line : lines) {
    if (documents.back().size() >= kDocumentBytes) documents.emplace_back();
    documents.back().append(line).push_back('\n');
  }
  return documents;
}

std::string join_into_huge_text(const std::vector<std::string>& lines) {
  std::string huge;
  for (size_t i = 0; huge.size() < kHugeBytes; ++i) huge.append(lines[i % lines.size()]).push_back('\n');
  return huge;
}

// Of the median round.
template <typename Work>
double seconds_a_call(const Work& work) {
  std::vector<double> seconds;
  for (int round = 0; round < kRounds; ++round) {
    int calls = 0;
    const double start = cpu_seconds();
    for (; cpu_seconds() - start < kRoundSeconds; ++calls) work();
    seconds.push_back((cpu_seconds() - start) / calls);
  }
  std::ranges::sort(seconds);
  return seconds[kRounds / 2];
}

// Special tokens are added, but not counted.
void print_rate(const char* name, const Tokenizer& tokenizer, const std::vector<std::string>& texts,
                const EncodeOptions& options) {
  size_t tokens = 0;
  const double seconds = seconds_a_call([&] {
    tokens = 0;
    for (const std::string& input : texts)
      tokens += tokenizer.encode(input, options).ids.size() - tokenizer.special_token_count();
  });
  std::printf("%-28s %7.1f M tokens/s\n", name, static_cast<double>(tokens) / seconds / 1e6);
}

template <typename Work>
void print_time(const char* name, const Work& work) {
  std::printf("%-28s %7.1f ms\n", name, 1e3 * seconds_a_call(work));
}

void run(const char* folder, const char* text_file) {
  const auto tokenizer = Tokenizer::from_folder(folder);
  const auto lines = read_lines(text_file);
  const std::string huge = join_into_huge_text(lines);
  print_time("loading", [&] { Tokenizer::from_folder(folder); });
  print_rate("lines", tokenizer, lines, {});
  print_rate("lines, with offsets", tokenizer, lines, {.details = true});
  print_rate("2 kB documents", tokenizer, join_into_documents(lines), {});
  print_time("first 512 tokens of 1 MB", [&] { tokenizer.encode(huge, {.max_tokens = kKeptTokens}); });
  print_time("last 512 tokens of 1 MB",
             [&] { tokenizer.encode(huge, {.max_tokens = kKeptTokens, .side = TruncationSide::kLeft}); });
  print_time("a word of 1 MB", [&, word = std::string(kHugeBytes, 'x')] { tokenizer.encode(word); });
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: tokenizer_bench MODEL_FOLDER TEXT_FILE\n", stderr);
    return 2;
  }
  try {
    fuseline::run(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
