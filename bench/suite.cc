#include "bench/suite.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <regex>
#include <sstream>
#include <utility>

#include "base/cpus.h"
#include "base/status.h"
#include "models/precision.h"

namespace fuseline {
namespace {

constexpr int kWarmUps = 3;
constexpr int kRepeats = 20;

void print(const std::string& line) { std::cout << line << '\n' << std::flush; }

std::string json_string(const std::string& value) {
  std::ostringstream out;
  out << std::quoted(value);
  return out.str();
}

Capacity capacity_for(const Batch& batch) {
  Capacity capacity{.sequences = static_cast<int>(batch.sequences.size())};
  for (const Sequence& sequence : batch.sequences) {
    capacity.tokens += sequence.length;
    capacity.image_bytes += sequence.image.bytes();
  }
  return capacity;
}

double median_seconds(const std::function<double()>& replay) {
  for (int i = 0; i < kWarmUps; ++i) replay();
  std::vector<double> seconds(kRepeats);
  for (double& time : seconds) time = replay();
  std::ranges::sort(seconds);
  return (seconds[(kRepeats - 1) / 2] + seconds[kRepeats / 2]) / 2;
}

// A timed batch has events between its kernels, so their sum is above the case's own time.
void print_kernels(Backend& backend, Program& program, Batch batch) {
  struct Total {
    KernelTime kernel;
    int launches = 0;
  };
  batch.timed = true;
  BatchResult result;
  for (int i = 0; i < kWarmUps; ++i) {
    backend.submit(program, batch);
    result = backend.wait();
  }

  std::vector<Total> totals;
  double all_seconds = 0;
  for (const KernelTime& launch : result.kernels) {
    auto total = std::ranges::find(totals, launch.name, [](const Total& t) { return t.kernel.name; });
    if (total == totals.end()) total = totals.insert(total, {.kernel = {.name = launch.name}});
    ++total->launches;
    total->kernel.seconds += launch.seconds;
    total->kernel.work.flops += launch.work.flops;
    total->kernel.work.bytes += launch.work.bytes;
    all_seconds += launch.seconds;
  }
  for (const auto& [kernel, launches] : totals) {
    print(text("  {:20}{:3} x {:9.1f} us ={:10.1f} us {:7.2f} TFLOP/s {:7.1f} GB/s {:5.1f}%", kernel.name,
               launches, kernel.seconds * 1e6 / launches, kernel.seconds * 1e6,
               kernel.work.flops / kernel.seconds / 1e12, kernel.work.bytes / kernel.seconds / 1e9,
               100 * kernel.seconds / all_seconds));
  }
}

}  // namespace

BenchSuite::BenchSuite(BenchOptions options) : options_(std::move(options)) {
  try {
    selects_ = [pattern = std::regex(options_.only)](const std::string& name) {
      return std::regex_search(name, pattern);
    };
  } catch (const std::regex_error& error) {
    fail(Code::kInvalidArgument, "--only \"{}\" is not a regular expression: {}", options_.only,
         error.what());
  }
  const DeviceChoice choice = choose_devices(options_.device);
  if (choice.devices.size() > 1) {
    fail(Code::kInvalidArgument, "a benchmark runs on one device, but --device names {}",
         choice.devices.size());
  }
  device_ = choice.devices.front();
  options_.backend.threads = usable_cpus();
  info_ = open_backend(device_, options_.backend)->info();
  precision_ = choose_precision(options_.precision, info_);
  write_json();
  print(text("{} | {} | {}", info_.name, info_.id, dtype_name(precision_)));
}

double BenchSuite::measure(const BenchCase& bench_case, const Pass& pass, const Batch& batch) {
  const std::unique_ptr<Backend> backend = open_backend(device_, options_.backend);
  const std::unique_ptr<Program> program = backend->prepare(pass, precision_, capacity_for(batch));
  backend->submit(*program, batch);
  for (const std::span<const float> output : backend->wait().outputs) {
    if (!std::ranges::all_of(output, [](float value) { return std::isfinite(value); })) {
      fail(Code::kInternal, "{} gave values that are not finite, so its time would mean nothing",
           bench_case.name);
    }
  }
  const double us = measure(bench_case, [&] { return backend->replay(); });
  if (options_.kernels) print_kernels(*backend, *program, batch);
  return us;
}

double BenchSuite::measure(const BenchCase& bench_case, const std::function<double()>& replay) {
  const double us = median_seconds(replay) * 1e6 / bench_case.sets;
  report(bench_case, us);
  return us;
}

void BenchSuite::report(const BenchCase& bench_case, double us) {
  std::string line = text("{:39} {:14}{:9.1f} us", bench_case.name, "fuseline", us);
  if (bench_case.work.flops > 0) line += text(" {:7.2f} TFLOP/s", bench_case.work.flops / us / 1e6);
  if (bench_case.work.bytes > 0) line += text(" {:7.2f} TB/s", bench_case.work.bytes / us / 1e6);
  print(line);
  reported_ = true;
  if (bench_case.aside) return;
  rows_.push_back(text(R"({{"case": {}, "us": {:.2f}, "gpu": {}, "precision": "{}"}})",
                       json_string(bench_case.name), us, json_string(info_.name), dtype_name(precision_)));
  write_json();
}

void BenchSuite::write_json() const {
  if (options_.json.empty()) return;
  std::ofstream file(options_.json);
  file << '[';
  for (size_t i = 0; i < rows_.size(); ++i) file << (i > 0 ? ",\n " : "\n ") << rows_[i];
  file << "\n]\n";
  file.close();
  if (!file) fail(Code::kInvalidArgument, "cannot write --json {}", options_.json.string());
}

void BenchSuite::finish() const {
  if (!reported_) fail(Code::kInvalidArgument, "--only \"{}\" matches the name of no case", options_.only);
}

}  // namespace fuseline
