// `fuseline bench`: the cases of bench/peers.py, under the same names and timed the same way.
#pragma once

#include <filesystem>
#include <string>

#include "kernels/include/backend.h"

namespace fuseline {

struct BenchOptions {
  std::string device = "auto";
  std::string precision = "auto";
  std::string only;            // A regular expression, searched for in each case's name.
  std::string cases;           // Model cases by name, with commas, in place of the usual list.
  std::filesystem::path json;  // Also write the figures here, for bench/compare.py.
  bool kernels = false;        // Under each model case, print its time, TFLOP/s and GB/s by kernel.
  BackendOptions backend;      // The suite sets its threads.
};

// Each prints a line a case to standard output.
void bench_models(const BenchOptions& options);
void bench_kernels(const BenchOptions& options);

}  // namespace fuseline
