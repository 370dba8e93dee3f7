// The parsers that we wrote, each as a function of arbitrary bytes. fuzzer.cc gives one to libFuzzer, and
// replay_test.cc runs their seeds in every build.
#pragma once

#include <functional>
#include <map>
#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace fuseline::fuzz {

struct Target {
  // Valid inputs, which between them use every feature of the format.
  std::vector<std::string> seeds;
  // Returns if the input is accepted, and throws an `Error` if it is refused. kInternal is a finding, as is
  // any other exception.
  std::function<void(std::string_view input)> run;
};

Target weight_file_target();
Target tokenizer_files_target();
Target tokenizer_text_target();
Target request_target();
Target jpeg_target();

inline std::map<std::string_view, Target (*)()> targets() {
  return {{"weight_file", weight_file_target},
          {"tokenizer_files", tokenizer_files_target},
          {"tokenizer_text", tokenizer_text_target},
          {"request", request_target},
          {"jpeg", jpeg_target}};
}

// For what a parser promises of its results.
inline void require(bool promise, std::source_location where = std::source_location::current()) {
  if (!promise) throw std::logic_error(text("{}:{} does not hold", where.file_name(), where.line()));
}

// Removes from `rest` what comes before `separator`, and that too. Takes all if there is none.
inline std::string_view take_until(std::string_view& rest, std::string_view separator) {
  const std::string_view part = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(rest.size(), part.size() + separator.size()));
  return part;
}

inline std::string little_endian(uint64_t value, int bytes) {
  std::string out;
  for (; bytes > 0; --bytes, value >>= 8) out += static_cast<char>(value);
  return out;
}

}  // namespace fuseline::fuzz
