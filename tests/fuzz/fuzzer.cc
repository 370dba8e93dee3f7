// fuzzer TARGET CORPUS [FLAG...]: adds a target's seeds to a folder, and runs libFuzzer on it.
// fuzzer TARGET FILE: runs one input again.
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <set>

#include "tests/fuzz/target.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer names them.
extern "C" int LLVMFuzzerRunDriver(int* argc, char*** argv, int (*run)(const uint8_t* data, size_t size));
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed);
// NOLINTEND(readability-identifier-naming)

namespace fuseline::fuzz {
namespace {

const Target* target = nullptr;
// What may take the place of a JSON value or key. The seeds' own are added.
std::vector<std::string> replacements = {
    "0",     "-1",    "255",  "65536",  "1073741824",  "2147483648",          "4294967296",
    "0.5",   "1e308", "null", R"("")",  R"("\u0000")", "9223372036854775807", "18446744073709551615",
    "[[]]",  "[]",    "{}",   R"(" ")", R"("\ud83d")", "4503599627370496",    "-9223372036854775808",
    "false", "true",  "[0]",  R"([""])"};

// The strings, numbers, lists and objects of whatever looks like JSON in `input`.
std::vector<std::string_view> json_parts(std::string_view input) {
  std::vector<std::string_view> parts;
  std::vector<size_t> open;
  for (size_t begin = 0, end = 1; begin < input.size(); begin = end++) {
    const char first = input[begin];
    if (first == '[' || first == '{') {
      open.push_back(begin);
    } else if ((first == ']' || first == '}') && !open.empty()) {
      parts.push_back(input.substr(open.back(), end - open.back()));
      open.pop_back();
    } else if (first == '"') {
      while (end < input.size() && input[end] != '"') end += input[end] == '\\' ? 2 : 1;
      parts.push_back(input.substr(begin, ++end - begin));
    } else if (!open.empty() && (std::isalnum(static_cast<uint8_t>(first)) != 0 || first == '-')) {
      end = std::min(input.find_first_of(",]} \n", begin), input.size());
      parts.push_back(input.substr(begin, end - begin));
    }
  }
  return parts;
}

int run_one(const uint8_t* data, size_t size) {
  try {
    target->run({reinterpret_cast<const char*>(data), size});
  } catch (const Error& error) {
    if (error.code() == Code::kInternal) throw;
  }
  return 0;
}

void plant_seeds(const std::filesystem::path& corpus) {
  std::filesystem::create_directories(corpus);
  std::set<std::string_view> parts;
  for (int number = 0; const std::string& seed : target->seeds) {
    std::ofstream(corpus / text("seed-{}", number++), std::ios::binary) << seed;
    for (const std::string_view part : json_parts(seed)) parts.insert(part);
  }
  replacements.insert(replacements.end(), parts.begin(), parts.end());
}

}  // namespace
}  // namespace fuseline::fuzz

// Nearly every change of bytes in JSON is a syntax error, which reaches no code of ours. So half of the
// changes replace or repeat a whole value.
size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  using fuseline::fuzz::replacements;
  constexpr size_t kExtremes = 25;  // The first of them.
  std::mt19937 random(seed);
  std::string input(data, data + size);
  const std::vector<std::string_view> parts = fuseline::fuzz::json_parts(input);
  if (parts.empty() || random() % 2 == 0) return LLVMFuzzerMutate(data, size, most);

  const std::string_view part = parts[random() % parts.size()];
  const std::string replacement =
      random() % 8 == 0 ? fuseline::text("{0},{0}", part)
                        : replacements[random() % (random() % 2 ? kExtremes : replacements.size())];
  input.replace(part.data() - input.data(), part.size(), replacement);
  return input.copy(reinterpret_cast<char*>(data), most);
}

int main(int argc, char** argv) {
  namespace fuzz = fuseline::fuzz;
  if (argc < 3 || !fuzz::targets().contains(argv[1])) {
    std::cerr << "usage: fuzzer TARGET CORPUS|FILE [FLAG...], where TARGET is one of:";
    for (const auto& [name, make] : fuzz::targets()) std::cerr << ' ' << name;
    std::cerr << '\n';
    return 2;
  }
  // libFuzzer ends with `exit`, which destroys only what is static.
  static const fuzz::Target chosen = fuzz::targets().at(argv[1])();
  fuzz::target = &chosen;
  if (!std::filesystem::is_regular_file(argv[2])) fuzz::plant_seeds(argv[2]);
  argv[1] = argv[0];
  --argc, ++argv;
  return LLVMFuzzerRunDriver(&argc, &argv, fuzz::run_one);
}
