#include "kernels/cpu/backend.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>
#include <numeric>
#include <string>
#include <vector>

#include "base/status.h"
#include "kernels/arena_plan.h"
#include "kernels/cpu/kernel.h"
#include "kernels/reference/host_backend.h"

namespace fuseline::cpu {
namespace {

constexpr int kPoison = 0xff;  // Four of them are a NaN.

std::string processor_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

// What a back end's programs share.
struct Workspace {
  Team team;
  bool guarded = false;
  bool deterministic = true;
  Buffer arena;
  std::atomic<int64_t> held_bytes = 0;
  bool guards_intact = true;  // After the last batch.
};

class CpuCache final : public HostCache {
 public:
  CpuCache(const CacheShape& shape, Workspace& workspace)
      : HostCache(shape, workspace.guarded), workspace_(workspace) {
    workspace.held_bytes += shape.bytes(DType::kF32);
  }
  ~CpuCache() override { workspace_.held_bytes -= shape().bytes(DType::kF32); }

 private:
  Workspace& workspace_;
};

class CpuProgram final : public HostProgram {
 public:
  CpuProgram(const Pass& pass, const Capacity& capacity, Workspace& workspace)
      : HostProgram(pass, capacity), workspace_(workspace), outputs_(pass.outputs()) {
    Setup setup{
        .pass = pass, .capacity = capacity, .team = workspace.team, .deterministic = workspace.deterministic};
    for (size_t i = 0; i < outputs_.size(); ++i) optional_outputs_.push_back(pass.is_optional(i));
    const std::vector<bool> optional = pass.optional_steps();
    for (const Step& step : pass.steps()) {
      steps_.push_back(
          {.kernel = std::visit([&](const auto& op) { return make_kernel(op, step.out, setup); }, step.op),
           .name = step.name,
           .work = WorkModel(step, DType::kF32),
           .optional = optional[step.out.id]});
    }
    scratch_floats_ = setup.scratch_floats;
    staging_bytes_ = setup.staging_bytes;
    place_values(pass);
    places_.resize(capacity.tokens);
    if (plan_.bytes > workspace.arena.bytes()) {
      const auto growth = static_cast<int64_t>(plan_.bytes - workspace.arena.bytes());
      workspace.arena = Buffer(plan_.bytes);
      workspace.held_bytes += growth;
    }
    weight_bytes_ = setup.weight_bytes;
    workspace.held_bytes += weight_bytes_;
  }

  ~CpuProgram() override { workspace_.held_bytes -= weight_bytes_; }

  BatchResult run(const Batch& batch, const BatchShape& shape) override {
    if (workspace_.guarded) std::memset(workspace_.arena.data(), kPoison, plan_.bytes);
    for (int s = 0; s < shape.sequences; ++s)
      std::iota(places_.data() + shape.offsets[s], places_.data() + shape.offsets[s + 1], 0);
    // Another program may have moved the arena.
    for (size_t i = 0; i < views_.size(); ++i) views_[i] = {at(i), placed_[i].columns};
    const View scratch{at(views_.size()), scratch_floats_};
    auto* staging = reinterpret_cast<std::byte*>(scratch.row(workspace_.team.threads()));
    const Run run{batch, shape, workspace_.team, shape.offsets, places_, views_, scratch, staging};

    BatchResult result;
    Stopwatch stopwatch;
    for (size_t i = 0; i < steps_.size(); ++i) {
      if (steps_[i].optional && !batch.optional_outputs) continue;
      steps_[i].kernel->run(run, views_[i]);
      if (batch.timed) result.kernels.push_back({steps_[i].name, stopwatch.lap(), steps_[i].work(shape)});
    }
    size_t next_copy = steps_.size();
    result.outputs.reserve(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Value& value = outputs_[i];
      View dense = run.view(value);
      const int rows = optional_outputs_[i] && !batch.optional_outputs ? 0 : shape.rows(value.rows);
      if (dense.stride != value.columns) {
        dense = views_[next_copy++];
        for (int r = 0; r < rows; ++r) std::copy_n(run.view(value).row(r), value.columns, dense.row(r));
      }
      result.outputs.emplace_back(dense.data, dense.row(rows));
    }
    if (workspace_.guarded) workspace_.guards_intact = only_live_rows_changed(shape);
    return result;
  }

 private:
  struct ReadyStep {
    std::unique_ptr<Kernel> kernel;
    std::string_view name;
    WorkModel work;
    bool optional = false;
  };

  // The arena holds each step's result, then a dense copy of each output that is a slice, then the scratch
  // and the staging.
  void place_values(const Pass& pass) {
    std::vector<BufferUse> uses;
    const auto place = [&](Value value, int first_step, int last_step) {
      placed_.push_back(value);
      uses.push_back({sizeof(float) * rules().most_rows(value.rows) * value.columns, first_step, last_step});
    };
    const std::vector<int> last_uses = pass.last_uses();
    const auto end = static_cast<int>(last_uses.size());
    for (int i = 0; i < end; ++i) place(pass.steps()[i].out, i, last_uses[i]);
    for (const Value& value : outputs_) {
      if (value.columns != placed_[value.id].columns) place(value, end, end);
    }
    uses.push_back({scratch_bytes(), 0, end});
    plan_ = plan_arena(uses, workspace_.guarded);
    views_.resize(placed_.size());
  }

  float* at(size_t buffer) const {
    return reinterpret_cast<float*>(workspace_.arena.data() + plan_.offsets[buffer]);
  }
  size_t scratch_bytes() const {
    return sizeof(float) * scratch_floats_ * workspace_.team.threads() + staging_bytes_;
  }

  bool only_live_rows_changed(const BatchShape& shape) const {
    std::vector<std::pair<size_t, size_t>> live{{plan_.offsets.back(), scratch_bytes()}, {plan_.bytes, 0}};
    for (size_t i = 0; i < placed_.size(); ++i) {
      live.emplace_back(plan_.offsets[i], sizeof(float) * shape.rows(placed_[i].rows) * placed_[i].columns);
    }
    std::ranges::sort(live);
    size_t begin = 0;
    for (const auto& [offset, bytes] : live) {
      // A guard is never empty, and is all poison if its first byte is and each equals the next.
      const std::byte* guard = workspace_.arena.data() + begin;
      if (*guard != std::byte{kPoison} || std::memcmp(guard, guard + 1, offset - begin - 1) != 0)
        return false;
      begin = offset + bytes;
    }
    return true;
  }

  Workspace& workspace_;
  std::vector<ReadyStep> steps_;
  std::vector<Value> outputs_;
  std::vector<bool> optional_outputs_;
  std::vector<Value> placed_;
  ArenaPlan plan_;
  int64_t scratch_floats_ = 0;
  int64_t staging_bytes_ = 0;
  int64_t weight_bytes_ = 0;
  std::vector<int> places_;  // Of the current batch, as are the views.
  std::vector<View> views_;
};

class CpuBackend final : public HostBackend {
 public:
  // 2,048 tokens fill many tiles a thread. A larger batch would cost memory and latency.
  explicit CpuBackend(const BackendOptions& options)
      : HostBackend({.id = "cpu",
                     .name = processor_name(),
                     .precisions = {DType::kF32},
                     .byte_types = options.imitates_fp8 ? std::vector{ByteType::kInt8, ByteType::kFp8}
                                                        : std::vector{ByteType::kInt8},
                     .batch = {.tokens = 2048, .sequences = 256, .image_bytes = 32 << 20}}),
        workspace_{.team = Team(std::max(options.threads, 1)),
                   .guarded = options.guarded,
                   .deterministic = options.deterministic} {}

  int64_t memory_bytes() const override { return workspace_.held_bytes; }

  std::unique_ptr<Program> prepare(const Pass& pass, DType precision, const Capacity& capacity) override {
    require_precision(info(), precision);
    require_byte_types(info(), pass);
    return std::make_unique<CpuProgram>(pass, capacity, workspace_);
  }

  std::unique_ptr<KvCache> reserve_cache(const CacheShape& shape, DType precision) override {
    require_precision(info(), precision);
    return std::make_unique<CpuCache>(shape, workspace_);
  }

 private:
  void check_guards() const override {
    if (!workspace_.guards_intact)
      fail(Code::kInternal, "a CPU kernel wrote outside the live rows of its result");
  }

  Workspace workspace_;
};

}  // namespace
}  // namespace fuseline::cpu

namespace fuseline {

std::unique_ptr<Backend> open_cpu_backend(const BackendOptions& options) {
  return std::make_unique<cpu::CpuBackend>(options);
}

}  // namespace fuseline
