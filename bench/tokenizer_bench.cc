// Tokens a second on one core, by the CPU time that the process used.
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

// Prints the median round. Special tokens are added, but not counted.
void measure(const char* name, const Tokenizer& tokenizer, const std::vector<std::string>& texts,
             const EncodeOptions& options) {
  std::vector<double> rates;
  for (int round = 0; round < kRounds; ++round) {
    size_t tokens = 0;
    const double start = cpu_seconds();
    while (cpu_seconds() - start < kRoundSeconds) {
      for (const std::string& input : texts) tokens += tokenizer.encode(input, options).ids.size();
      tokens -= texts.size() * tokenizer.special_token_count();
    }
    rates.push_back(static_cast<double>(tokens) / (cpu_seconds() - start));
  }
  std::ranges::sort(rates);
  std::printf("%-24s %6.1f M tokens/s\n", name, rates[kRounds / 2] / 1e6);
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("usage: tokenizer_bench MODEL_FOLDER TEXT_FILE\n", stderr);
    return 2;
  }
  try {
    const auto tokenizer = fuseline::Tokenizer::from_folder(argv[1]);
    const auto lines = fuseline::read_lines(argv[2]);
    fuseline::measure("lines", tokenizer, lines, {});
    fuseline::measure("lines, with offsets", tokenizer, lines, {.details = true});
    fuseline::measure("2 kB documents", tokenizer, fuseline::join_into_documents(lines), {});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
  return 0;
}
