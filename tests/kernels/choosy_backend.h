// The reference, made to look like a GPU whose products have candidates, with times and faults that a test
// plants.
#pragma once

#include <unistd.h>

#include <cmath>
#include <csignal>
#include <functional>
#include <random>

#include "base/status.h"
#include "kernels/include/devices.h"
#include "kernels/include/self_check.h"
#include "kernels/token_bucket.h"

namespace fuseline {

// One candidate, as it runs one product.
struct PlannedLaunch {
  std::string problem;  // "product n=24 k=16", or "product-int8 n=24 k=16".
  std::string candidate;
  int length = 0;
};

enum class Planted : uint8_t { kNothing, kWrongNumber, kOtherBits, kHang, kCrash, kDeviceError };

struct ChoosyGpu {
  static constexpr const char* kArchitecture = "choosy units=4";

  std::vector<tuning::Candidate> candidates = {{"b", 2}, {"a", 1}, {"c", 3}};  // The rule takes "a".
  std::function<double(const PlannedLaunch&)> seconds = [](const PlannedLaunch&) { return 1; };
  std::function<Planted(const PlannedLaunch&)> fault = [](const PlannedLaunch&) { return Planted::kNothing; };
  double noise = 0;  // The deviation of a batch's time, as a share of it.
  int batch_tokens = 200;
  bool untried = true;

  OpenBackend opener() const;
};

class ChoosyBackend final : public Backend {
 public:
  ChoosyBackend(ChoosyGpu gpu, const BackendOptions& options)
      : gpu_(std::move(gpu)), chooser_(options.chooser) {
    info_.precisions = {DType::kF16};
    info_.byte_types = {ByteType::kInt8};
    info_.batch.tokens = gpu_.batch_tokens;
    info_.architecture = ChoosyGpu::kArchitecture;
    info_.untried = gpu_.untried;
  }

  const DeviceInfo& info() const override { return info_; }
  int64_t memory_bytes() const override { return 0; }
  bool finished() override { return true; }
  double replay() override { return result_.device_seconds; }
  BatchResult wait() override { return result_; }

  std::unique_ptr<Program> prepare(const Pass& pass, DType precision, const Capacity& capacity) override {
    auto program = std::make_unique<ChoosyProgram>();
    program->inner = inner_->prepare(pass, precision, capacity);
    program->most_tokens = capacity.tokens;
    for (const Step& step : pass.steps()) {
      if (const auto* op = std::get_if<Linear>(&step.op)) {
        program->problems.push_back(
            text("product{} n={} k={}", op->quantization ? "-int8" : "", step.out.columns, op->in.columns));
      }
      if (const auto* op = std::get_if<Conv>(&step.op))
        program->problems.push_back(text("conv n={} k={}", step.out.columns, op->weights.matrix.columns));
    }
    return program;
  }

  void submit(Program& any_program, const Batch& batch) override {
    const auto& program = static_cast<ChoosyProgram&>(any_program);
    inner_->submit(*program.inner, batch);
    result_ = inner_->wait();
    first_output_.assign(result_.outputs[0].begin(), result_.outputs[0].end());
    result_.outputs[0] = first_output_;
    result_.kernels.clear();
    result_.device_seconds = 0;

    int tokens = 0;
    for (const Sequence& sequence : batch.sequences) tokens += sequence.length;
    const int length = token_bucket(tokens, program.most_tokens);
    const tuning::Chooser& chooser = chooser_ ? *chooser_ : tuning::built_in_chooser();
    for (int index = 0; const std::string& problem : program.problems) {
      const size_t chosen = chooser.choose({problem, length, info_.architecture, index++}, gpu_.candidates);
      const PlannedLaunch launch = {problem, gpu_.candidates[chosen].name, length};
      commit(gpu_.fault(launch));
      result_.device_seconds += gpu_.seconds(launch);
      if (batch.timed) result_.kernels.push_back({"product", gpu_.seconds(launch), {1, 1}});
    }
    result_.device_seconds *= 1 + gpu_.noise * std::normal_distribution<double>()(random_);
  }

 private:
  struct ChoosyProgram final : Program {
    std::unique_ptr<Program> inner;
    std::vector<std::string> problems;
    int most_tokens = 0;
  };

  void commit(Planted fault) {
    float& last = first_output_.back();
    if (fault == Planted::kWrongNumber) last += 1;
    if (fault == Planted::kOtherBits) last = std::nextafter(last, HUGE_VALF);
    if (fault == Planted::kHang) pause();
    if (fault == Planted::kCrash) raise(SIGKILL);
    if (fault == Planted::kDeviceError) fail(Code::kUnavailable, "an illegal memory access");
  }

  ChoosyGpu gpu_;
  std::shared_ptr<const tuning::Chooser> chooser_;
  std::unique_ptr<Backend> inner_ = open_backend({DeviceKind::kReference});
  DeviceInfo info_ = inner_->info();
  BatchResult result_;
  std::vector<float> first_output_;
  std::mt19937 random_;
};

inline OpenBackend ChoosyGpu::opener() const {
  return [this](const BackendOptions& options) { return std::make_unique<ChoosyBackend>(*this, options); };
}

}  // namespace fuseline
