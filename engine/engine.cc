#include "engine/engine.h"

#include <algorithm>
#include <atomic>
#include <mutex>

#include "base/cpus.h"
#include "engine/executor.h"
#include "engine/image_feeder.h"
#include "engine/model_loader.h"
#include "engine/routing.h"
#include "engine/tasks.h"

namespace fuseline {
namespace {

// A call's texts are tokenised in shares of about this many bytes, a few hundred microseconds each. A call
// that is one such share stays on its caller's thread, since waking another would cost about as much.
constexpr int64_t kShareBytes = 8192;
constexpr int64_t kBytesAnInput = 32;  // What an input costs, whatever its length.

constexpr int kMostReplyThreads = 8;

int64_t tokenising_cost(const Call& call, size_t index) {
  return call.is_image(index) ? 0 : call.input_bytes(index) + kBytesAnInput;
}

EngineOptions with_threads(EngineOptions options) {
  if (options.threads < 0) {
    fail(Code::kInvalidArgument, "--threads is {}, but must be positive, or 0 for the default",
         options.threads);
  }
  if (options.threads == 0) options.threads = usable_cpus();
  return options;
}

}  // namespace

class Engine::Core {
 public:
  explicit Core(EngineOptions options);

  const ModelInfo& load(const ModelSource& source, const ModelOptions& options, const LoadWatcher& watcher);
  void start();
  void drain();

  template <typename Options, typename ReplyType>
  CallHandle call(std::optional<Task> task, Request request, const Options& options,
                  Callback<ReplyType> done) {
    const std::shared_ptr<Call> call = make_call(std::move(request), options, std::move(done), calls_);
    return accept(call, task);
  }

 private:
  friend class Engine;

  const ImageDecoder& image_decoder();
  CallHandle accept(const std::shared_ptr<Call>& call, std::optional<Task> task);
  void prepare_inputs(Call& call, Permit permit);
  void tokenise_in_shares(Call& call, const std::shared_ptr<Permit>& permit);
  void tokenise(Call& call, size_t begin, size_t end);
  void on_fault(const Status& status);

  const EngineOptions options_;
  const DeviceChoice choice_;
  CallCounter calls_;
  Scheduler scheduler_;
  std::atomic<bool> started_ = false;
  std::once_flag fault_once_;
  std::atomic<bool> faulted_ = false;
  Status fault_;  // Written once, before `faulted_`.

  // Each of these outlives those below it: programs need their back ends, and feeders their models.
  Watchdog watchdog_{scheduler_, [this](const Status& status) { on_fault(status); }};
  ThreadPool replies_;
  ThreadPool tokenisers_;
  std::vector<std::unique_ptr<Executor>> executors_;
  LoadedModels models_;
  std::optional<ImageDecoder> image_decoder_;
  std::vector<std::unique_ptr<ImageFeeder>> feeders_;  // One a model; null if it takes no images.
};

Engine::Core::Core(EngineOptions options)
    : options_(with_threads(std::move(options))),
      choice_(choose_devices(options_.device)),
      replies_(std::min(options_.threads, kMostReplyThreads), "reply"),
      tokenisers_(options_.threads, "tokenise") {
  const Executor::Shared shared{scheduler_, options_, watchdog_, replies_,
                                [this](const Status& status) { on_fault(status); }};
  for (const Device& device : choice_.devices) {
    executors_.push_back(
        std::make_unique<Executor>(static_cast<ExecutorId>(executors_.size()), device, shared));
  }
  if (options_.jpeg_decoder == JpegDecoder::kNvjpeg)
    image_decoder();  // So that it fails before any download.
}

// Made when first needed, since on a GPU it takes memory that a server of texts can use better.
const ImageDecoder& Engine::Core::image_decoder() {
  if (!image_decoder_)
    image_decoder_.emplace(options_.jpeg_decoder, choice_.devices.front(), options_.images);
  return *image_decoder_;
}

const ModelInfo& Engine::Core::load(const ModelSource& source, const ModelOptions& options,
                                    const LoadWatcher& watcher) {
  if (started_) fail(Code::kInternal, "models must be loaded before the engine starts");
  if (std::ranges::any_of(models_, [&](const auto& model) { return model->info.name == source.name; })) {
    fail(Code::kInvalidArgument, "another model has that name; give each its own, as NAME=MODEL");
  }
  std::unique_ptr<LoadedModel> loaded =
      load_model(source, options, {options_, choice_.devices, executors_}, watcher);
  loaded->info.index = static_cast<int>(models_.size());
  loaded->id = scheduler_.add_model(source.name, options.queue);
  for (const auto& pass : loaded->passes) {
    if (!pass) continue;
    const int slots = pass->kind == PassKind::kSource ? loaded->info.kv_cache_slots : 0;
    pass->queue = scheduler_.add_queue(loaded->id, pass->budget, slots);
  }
  feeders_.push_back(loaded->info.takes_images
                         ? std::make_unique<ImageFeeder>(loaded->pass(loaded->image_pass()), scheduler_,
                                                         image_decoder(), options_.threads)
                         : nullptr);
  return models_.emplace_back(std::move(loaded))->info;
}

void Engine::Core::start() {
  if (started_) return;
  for (const auto& executor : executors_) executor->start(models_);
  started_ = true;
}

void Engine::Core::drain() {
  scheduler_.close();
  calls_.wait_for_none();
}

CallHandle Engine::Core::accept(const std::shared_ptr<Call>& call, std::optional<Task> task) {
  const Request& request = call->request();
  Permit permit;
  int64_t bytes = 0;
  try {
    if (!started_) fail(Code::kUnavailable, "the models are still loading; try again shortly");
    const LoadedModel& model = find_model(models_, request, task);
    call->bind(model, task);
    if (faulted_) throw Error(fault_.code, fault_.message);
    bytes = call->held_bytes();
    permit = scheduler_.admit(call, {.model = model.id,
                                     .caller = request.caller,
                                     .inputs = std::ssize(request.inputs),
                                     .bytes = bytes,
                                     .deadline = request.deadline});
  } catch (...) {
    call->on_done(current_status());
    return {};
  }
  try {
    call->allocate();
  } catch (...) {
    scheduler_.cancel(*call, current_status());
    return {};
  }
  prepare_inputs(*call, std::move(permit));
  return {&scheduler_, call, bytes};
}

void Engine::Core::prepare_inputs(Call& call, Permit permit) {
  const size_t count = call.request().inputs.size();
  int64_t cost = 0;
  for (size_t i = 0; i < count; ++i) cost += tokenising_cost(call, i);
  const bool has_images = call.next_image(0) < count;
  if (cost > 0 && cost <= kShareBytes) tokenise(call, 0, count);
  if (cost <= kShareBytes && !has_images) return;

  const auto shared = std::make_shared<Permit>(std::move(permit));
  if (has_images) feeders_[call.model().info.index]->add(call, shared);
  if (cost > kShareBytes) tokenise_in_shares(call, shared);
}

void Engine::Core::tokenise_in_shares(Call& call, const std::shared_ptr<Permit>& permit) {
  const size_t count = call.request().inputs.size();
  for (size_t begin = 0, end = 0; begin < count; begin = end) {
    for (int64_t cost = 0; end < count && cost < kShareBytes; ++end) cost += tokenising_cost(call, end);
    tokenisers_.submit(call.request().caller,
                       [this, &call, permit, begin, end] { tokenise(call, begin, end); });
  }
}

void Engine::Core::tokenise(Call& call, size_t begin, size_t end) {
  if (!scheduler_.wanted(call)) return;
  std::vector<Item> items;
  size_t index = begin;
  try {
    items.reserve(end - begin);
    for (; index < end; ++index) {
      if (!call.is_image(index) && call.prepare_text(index)) items.push_back(call.item(index));
    }
  } catch (...) {
    scheduler_.cancel(call, input_failure(index));
    return;
  }
  call.note_prepared();
  if (!items.empty())
    scheduler_.enqueue(call, call.model().pass(call.first_pass(items.front().index)).queue, items);
}

void Engine::Core::on_fault(const Status& status) {
  std::call_once(fault_once_, [&] {
    fault_ = status;
    faulted_ = true;
    scheduler_.close();
    if (options_.observer != nullptr) options_.observer->on_device_failure(status);
    scheduler_.cancel_all(status);
    watchdog_.hurry();
  });
}

void CallHandle::cancel() const {
  if (const auto job = job_.lock())
    scheduler_->cancel(*job, {Code::kCancelled, "the caller cancelled the call"});
}

Engine::Engine(EngineOptions options) : core_(std::make_unique<Core>(std::move(options))) {}

Engine::~Engine() {
  close();
  cancel_all({Code::kUnavailable, "the server is stopping"});
  drain();
  for (const auto& executor : core_->executors_) executor->join();
}

void Engine::check(const ModelOptions& options) const {
  for (const auto& executor : core_->executors_) check_options(options, executor->device());
}

const ModelInfo& Engine::load(const ModelSource& source, const ModelOptions& options,
                              const LoadWatcher& watcher) {
  try {
    check(options);
    return core_->load(source, options, watcher);
  } catch (...) {
    const Status status = current_status();
    fail(status.code, "cannot load {}: {}", source.name, status.message);
  }
}

void Engine::start() { core_->start(); }

CallHandle Engine::embed(Request request, const EmbedOptions& options, Callback<EmbedReply> done) {
  return core_->call(Task::kEmbed, std::move(request), options, std::move(done));
}

CallHandle Engine::rerank(Request request, const RerankOptions& options, Callback<RerankReply> done) {
  return core_->call(Task::kRerank, std::move(request), options, std::move(done));
}

CallHandle Engine::classify(Request request, const ClassifyOptions& options, Callback<ClassifyReply> done) {
  return core_->call(Task::kClassify, std::move(request), options, std::move(done));
}

CallHandle Engine::tag(Request request, const TagOptions& options, Callback<TagReply> done) {
  return core_->call(Task::kTag, std::move(request), options, std::move(done));
}

CallHandle Engine::generate(Request request, const GenerateOptions& options, Callback<GenerateReply> done) {
  return core_->call(Task::kGenerate, std::move(request), options, std::move(done));
}

CallHandle Engine::encode_image(Request request, const EncodeImageOptions& options,
                                Callback<EncodeImageReply> done) {
  return core_->call(Task::kEncodeImage, std::move(request), options, std::move(done));
}

CallHandle Engine::decode_latents(Request request, const DecodeLatentsOptions& options,
                                  Callback<DecodeLatentsReply> done) {
  return core_->call(Task::kDecodeLatents, std::move(request), options, std::move(done));
}

CallHandle Engine::tokenize(Request request, const TokenizeOptions& options, Callback<TokenizeReply> done) {
  return core_->call(std::nullopt, std::move(request), options, std::move(done));
}

CallHandle Engine::decode(Request request, const DecodeOptions& options, Callback<DecodeReply> done) {
  return core_->call(std::nullopt, std::move(request), options, std::move(done));
}

void Engine::close() { core_->scheduler_.close(); }
void Engine::cancel_all(const Status& reason) { core_->scheduler_.cancel_all(reason); }
void Engine::drain() { core_->drain(); }

std::vector<const ModelInfo*> Engine::models() const {
  std::vector<const ModelInfo*> infos;
  infos.reserve(core_->models_.size());
  for (const auto& model : core_->models_) infos.push_back(&model->info);
  return infos;
}

ModelLoad Engine::queued(const ModelInfo& model) const {
  return core_->scheduler_.load(core_->models_[model.index]->id);
}

std::vector<DeviceStats> Engine::devices() const {
  std::vector<DeviceStats> stats;
  stats.reserve(core_->executors_.size());
  for (const auto& executor : core_->executors_) stats.push_back(executor->stats());
  return stats;
}

int Engine::threads() const { return core_->options_.threads; }

const std::string& Engine::device_reason() const { return core_->choice_.reason; }

std::string Engine::image_decoding() const {
  return core_->image_decoder_ ? core_->image_decoder_->description() : "";
}

}  // namespace fuseline
