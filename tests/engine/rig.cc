#include "tests/engine/rig.h"

#include <deque>
#include <thread>

namespace fuseline::tiny {
namespace {

// Takes two batches at a time, and spoils a result as soon as its contract allows.
class ControlledBackend final : public Backend {
 public:
  ControlledBackend(std::unique_ptr<Backend> inner, DeviceControls& controls)
      : inner_(std::move(inner)), info_(inner_->info()), controls_(controls) {
    info_.in_flight = 2;
  }

  const DeviceInfo& info() const override { return info_; }
  int64_t memory_bytes() const override { return inner_->memory_bytes(); }
  double replay() override { return inner_->replay(); }
  bool finished() override { return !controls_.held; }

  std::unique_ptr<Program> prepare(const Pass& pass, DType precision, const Capacity& capacity) override {
    return inner_->prepare(pass, precision, capacity);
  }

  std::unique_ptr<KvCache> reserve_cache(const CacheShape& shape, DType precision) override {
    return controls_.has_cache ? inner_->reserve_cache(shape, precision)
                               : Backend::reserve_cache(shape, precision);
  }

  void submit(Program& program, const Batch& batch) override {
    if (std::ssize(flights_) == info_.in_flight) fail(Code::kInternal, "too many batches are in flight");
    for (std::vector<float>& output : landed_) std::ranges::fill(output, -1.F);
    inner_->submit(program, batch);
    const BatchResult result = inner_->wait();
    Outputs outputs;
    for (const auto output : result.outputs) outputs.emplace_back(output.begin(), output.end());
    flights_.emplace_back(result, std::move(outputs));
    controls_.optional_outputs += batch.optional_outputs ? 1 : 0;
    for (const Sequence& sequence : batch.sequences) {
      controls_.largest_image = std::max(controls_.largest_image.load(), sequence.image.bytes());
    }
    controls_.sequences += static_cast<int>(batch.sequences.size());
    ++controls_.in_flight;
  }

  BatchResult wait() override {
    eventually([&] { return finished(); });
    auto [result, outputs] = std::move(flights_.front());
    flights_.pop_front();
    --controls_.in_flight;
    if (controls_.broken) fail(Code::kUnavailable, "the device fell off the bus");
    landed_ = std::move(outputs);
    result.outputs.assign(landed_.begin(), landed_.end());
    result.device_seconds = 1.0 / 1024;
    return result;
  }

 private:
  using Outputs = std::vector<std::vector<float>>;

  std::unique_ptr<Backend> inner_;
  DeviceInfo info_;
  DeviceControls& controls_;
  std::deque<std::pair<BatchResult, Outputs>> flights_;
  Outputs landed_;
};

template <typename ReplyType, typename Options>
Pending<ReplyType> begin_call(Engine& engine,
                              CallHandle (Engine::*method)(Request, const Options&, Callback<ReplyType>),
                              Request request, const Options& options) {
  const auto promise = std::make_shared<std::promise<ReplyType>>();
  Pending<ReplyType> pending{.reply = promise->get_future()};
  pending.handle = (engine.*method)(std::move(request), options,
                                    [promise](ReplyType&& reply) { promise->set_value(std::move(reply)); });
  return pending;
}

}  // namespace

Rig::Rig()
    : engine_(std::make_unique<Engine>(
          EngineOptions{.device = "reference",
                        .threads = 2,
                        .observer = this,
                        .open = [this](const Device& which, const BackendOptions& options) {
                          return std::make_unique<ControlledBackend>(open_backend(which, options), device);
                        }})) {}

const ModelInfo& Rig::load(const std::string& name, const Folder& folder, const ModelOptions& options) {
  const ModelInfo& info =
      engine_->load({.name = name, .folder = folder.path(), .id = "owner/" + name}, options);
  device.sequences = 0;
  return info;
}

void Rig::start() {
  std::call_once(started_, [this] { engine_->start(); });
}

Pending<EmbedReply> Rig::begin(Request request, const EmbedOptions& options) {
  start();
  return begin_call(*engine_, &Engine::embed, std::move(request), options);
}

Pending<ClassifyReply> Rig::begin(Request request, const ClassifyOptions& options) {
  start();
  return begin_call(*engine_, &Engine::classify, std::move(request), options);
}

Pending<GenerateReply> Rig::begin(Request request, const GenerateOptions& options) {
  start();
  return begin_call(*engine_, &Engine::generate, std::move(request), options);
}

Pending<EncodeImageReply> Rig::begin(Request request, const EncodeImageOptions& options) {
  start();
  return begin_call(*engine_, &Engine::encode_image, std::move(request), options);
}

Pending<DecodeLatentsReply> Rig::begin(Request request, const DecodeLatentsOptions& options) {
  start();
  return begin_call(*engine_, &Engine::decode_latents, std::move(request), options);
}

EmbedReply Rig::embed(Request request, const EmbedOptions& options) {
  return begin(std::move(request), options).reply.get();
}

ClassifyReply Rig::classify(Request request, const ClassifyOptions& options) {
  return begin(std::move(request), options).reply.get();
}

RerankReply Rig::rerank(Request request, const RerankOptions& options) {
  start();
  return begin_call(*engine_, &Engine::rerank, std::move(request), options).reply.get();
}

TagReply Rig::tag(Request request, const TagOptions& options) {
  start();
  return begin_call(*engine_, &Engine::tag, std::move(request), options).reply.get();
}

TokenizeReply Rig::tokenize(Request request, const TokenizeOptions& options) {
  start();
  return begin_call(*engine_, &Engine::tokenize, std::move(request), options).reply.get();
}

std::vector<SeenBatch> Rig::batches() const {
  const std::scoped_lock lock(mutex_);
  return batches_;
}

void Rig::on_batch(const BatchReport& report) noexcept {
  const std::scoped_lock lock(mutex_);
  batches_.push_back(
      {.tokens = report.tokens, .sequences = report.sequences, .timed = !report.kernels.empty()});
}

bool eventually(const std::function<bool()>& condition) {
  const TimePoint deadline = Clock::real().now() + std::chrono::seconds(30);
  while (!condition()) {
    if (Clock::real().now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

std::string repeated(std::string_view part, int times) {
  std::string whole;
  for (int i = 0; i < times; ++i) whole += part;
  return whole;
}

}  // namespace fuseline::tiny
