// `fuseline serve` on a device that fails when a test tells it to, by the first token id of an input.
#include <chrono>
#include <deque>
#include <thread>

#include "cli/commands.h"
#include "cli/resolve.h"

namespace fuseline {
namespace {

// tests/e2e/faults_test.py has the same numbers.
enum class Trigger : uint16_t {
  kNone,
  kErrorInSubmit = 1901,
  kErrorInWait,
  kStuckInSubmit,  // As a CPU would be.
  kStuckInWait,    // As a GPU would be: it also never says that it has finished.
  kLate,           // It returns soon after --batch-timeout 1.
  kRefused,        // The device is sound, but does not take this batch.
};

[[noreturn]] void hang() {
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

// Takes two batches at a time, as a GPU does. With FAULTY_WARM_UP set, its first batch never ends.
class FaultyBackend final : public Backend {
 public:
  explicit FaultyBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)), info_(inner_->info()) {
    info_.in_flight = 2;
  }

  const DeviceInfo& info() const override { return info_; }
  int64_t memory_bytes() const override { return inner_->memory_bytes(); }
  double replay() override { return inner_->replay(); }
  bool finished() override { return flights_.front() != Trigger::kStuckInWait; }

  std::unique_ptr<Program> prepare(const Pass& pass, DType precision, const Capacity& capacity) override {
    return inner_->prepare(pass, precision, capacity);
  }

  std::unique_ptr<KvCache> reserve_cache(const CacheShape& shape, DType precision) override {
    return inner_->reserve_cache(shape, precision);
  }

  void submit(Program& program, const Batch& batch) override {
    const Trigger trigger = trigger_in(batch);
    if (trigger == Trigger::kErrorInSubmit) fail(Code::kUnavailable, "the device fell off the bus");
    if (trigger == Trigger::kRefused) fail(Code::kInvalidArgument, "the batch breaks a contract");
    if (trigger == Trigger::kStuckInSubmit || stuck_from_the_start_) hang();
    if (trigger == Trigger::kLate) std::this_thread::sleep_for(std::chrono::milliseconds(1300));
    if (flights_.empty()) inner_->submit(program, batch);  // A second one waits behind a stuck first.
    flights_.push_back(trigger);
  }

  BatchResult wait() override {
    if (!finished()) hang();
    const Trigger trigger = flights_.front();
    flights_.pop_front();
    BatchResult result = inner_->wait();
    if (trigger == Trigger::kErrorInWait) fail(Code::kUnavailable, "the device fell off the bus");
    return result;
  }

 private:
  static Trigger trigger_in(const Batch& batch) {
    for (const Sequence& sequence : batch.sequences) {
      if (sequence.ids.empty()) continue;  // A step of generation.
      const auto first = static_cast<Trigger>(sequence.ids.front());
      if (first >= Trigger::kErrorInSubmit && first <= Trigger::kRefused) return first;
    }
    return Trigger::kNone;
  }

  std::unique_ptr<Backend> inner_;
  DeviceInfo info_;
  const bool stuck_from_the_start_ = !environment("FAULTY_WARM_UP").empty();
  std::deque<Trigger> flights_;
};

int run(int argc, char** argv) try {
  const auto parsed =
      parse_command_line(argc, argv, {.commands = {{"serve", "", "MODEL", "", flags_of("serve")}}});
  Settings settings;
  resolve_settings(std::get<CommandLine>(parsed), settings);
  configure_log(settings.log_level, settings.log_format);
  settings.engine.open = [](const Device& device, const BackendOptions& options) {
    return std::make_unique<FaultyBackend>(open_backend(device, options));
  };
  return serve(settings);
} catch (...) {
  write_log(LogLevel::kError, current_status().message);
  return kUsageError;
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) { return fuseline::run(argc, argv); }
