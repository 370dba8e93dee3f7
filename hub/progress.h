#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <string_view>

namespace fuseline {

// One model's download, summed over the files that the cache lacks. The views last only for the callback.
struct Progress {
  std::string_view model;
  std::string_view file;  // The file now arriving.
  uint64_t done_bytes = 0;
  uint64_t total_bytes = 0;
  double seconds = 0;     // Since the download began.
  bool finished = false;  // Set in the last report, also when the download failed.
};

using ProgressCallback = std::function<void(const Progress&)>;

// Draws a bar if `out` is a terminal, and otherwise prints a plain line at the start, at the end and at most
// every ten seconds between. It can be used for one model after another.
ProgressCallback progress_printer(std::FILE* out = stderr);

}  // namespace fuseline
