#include "kernels/reference/backend.h"

#include <vector>

#include "kernels/reference/host_backend.h"
#include "kernels/reference/ops.h"

namespace fuseline {
namespace {

class ReferenceProgram final : public HostProgram {
 public:
  ReferenceProgram(const Pass& pass, DType precision, const Capacity& capacity, int threads)
      : HostProgram(pass, capacity), pass_(pass), precision_(precision), threads_(threads) {}

  BatchResult run(const Batch& batch, const BatchShape& shape) override {
    BatchResult result;
    reference::Evaluation evaluation(batch, shape, precision_, threads_, cache());
    const std::vector<int> last_uses = pass_.last_uses();
    const std::vector<bool> optional = pass_.optional_steps();
    for (const Step& step : pass_.steps()) {
      if (optional[step.out.id] && !batch.optional_outputs && !std::holds_alternative<Input>(step.op))
        continue;
      Stopwatch stopwatch;
      evaluation.run(step);
      if (batch.timed)
        result.kernels.push_back({step.name, stopwatch.lap(), WorkModel(step, precision_)(shape)});
      for (const Value& value : step.reads()) {
        if (last_uses[value.id] == step.out.id) evaluation.forget(value.id);
      }
    }
    outputs_.assign(pass_.outputs().size(), {});
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (batch.optional_outputs || !pass_.is_optional(i)) outputs_[i] = evaluation.read(pass_.outputs()[i]);
    }
    result.outputs.assign(outputs_.begin(), outputs_.end());
    return result;
  }

 private:
  Pass pass_;
  DType precision_;
  int threads_;
  std::vector<std::vector<float>> outputs_;
};

// It reads weights where they lie and allocates each value as it is made, so it has no arena to count or
// guard.
class ReferenceBackend final : public HostBackend {
 public:
  explicit ReferenceBackend(const BackendOptions& options)
      : HostBackend({.id = "reference",
                     .name = "reference code on the CPU",
                     .precisions = {DType::kF32, DType::kF16, DType::kBF16},
                     .byte_types = {ByteType::kInt8, ByteType::kFp8},
                     .batch = {.tokens = 2048, .sequences = 256, .image_bytes = 32 << 20}}),
        threads_(options.threads),
        guarded_(options.guarded) {}

  int64_t memory_bytes() const override { return 0; }

  std::unique_ptr<Program> prepare(const Pass& pass, DType precision, const Capacity& capacity) override {
    return std::make_unique<ReferenceProgram>(pass, precision, capacity, threads_);
  }

  std::unique_ptr<KvCache> reserve_cache(const CacheShape& shape, DType /*precision*/) override {
    return std::make_unique<HostCache>(shape, guarded_);
  }

 private:
  int threads_;
  bool guarded_;
};

}  // namespace

std::unique_ptr<Backend> open_reference_backend(const BackendOptions& options) {
  return std::make_unique<ReferenceBackend>(options);
}

}  // namespace fuseline
