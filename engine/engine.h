// Loaded models on running devices: everything between a protocol's adapter and the kernels.
//
//   Engine engine({.device = "auto"});
//   engine.load({.name = "minilm", .folder = folder});
//   engine.start();
//   engine.embed({.inputs = {TextInput{"blue door"}}}, {}, [](EmbedReply&& reply) { ... });
#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/call.h"
#include "engine/info.h"
#include "engine/options.h"

namespace fuseline {

// Lets any thread cancel a call. It may outlive the call, and does not keep it alive.
class CallHandle {
 public:
  CallHandle() = default;
  CallHandle(Scheduler* scheduler, std::weak_ptr<Job> job, int64_t held_bytes)
      : scheduler_(scheduler), job_(std::move(job)), held_bytes_(held_bytes) {}

  // The call ends with kCancelled as soon as no device holds its inputs, possibly inside this function. Does
  // nothing if it has ended.
  void cancel() const;

  // The most that its inputs and results take, as --max-queued-bytes counts them. 0 if it was refused.
  int64_t held_bytes() const { return held_bytes_; }

 private:
  Scheduler* scheduler_ = nullptr;
  std::weak_ptr<Job> job_;
  int64_t held_bytes_ = 0;
};

// Construct, `load` and `start` on one thread. From then on everything is thread-safe, as calls and
// `devices` are from the first.
class Engine {
 public:
  // Chooses and opens the devices, so a bad `--device` fails before any download. Throws as `choose_devices`.
  explicit Engine(EngineOptions options = {});
  // Fails the calls that still wait with kUnavailable, and returns when every callback has run. It waits for
  // the devices too, so a process whose device has failed should exit without it.
  ~Engine();

  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;

  // Throws what `load` would for options that no model could run with on these devices.
  void check(const ModelOptions& options) const;

  // Reads the folder, finds an 8-bit model's plan, packs the weights on every device and runs a first batch.
  // Throws, naming the model and the file or value at fault; the engine stays usable.
  const ModelInfo& load(const ModelSource& source, const ModelOptions& options = {},
                        const LoadWatcher& watcher = {});

  // Starts the executors. Calls are refused with kUnavailable until then.
  void start();

  // None of these blocks or throws.
  CallHandle embed(Request request, const EmbedOptions& options, Callback<EmbedReply> done);
  CallHandle rerank(Request request, const RerankOptions& options, Callback<RerankReply> done);
  CallHandle classify(Request request, const ClassifyOptions& options, Callback<ClassifyReply> done);
  CallHandle tag(Request request, const TagOptions& options, Callback<TagReply> done);
  CallHandle generate(Request request, const GenerateOptions& options, Callback<GenerateReply> done);
  CallHandle encode_image(Request request, const EncodeImageOptions& options,
                          Callback<EncodeImageReply> done);
  CallHandle decode_latents(Request request, const DecodeLatentsOptions& options,
                            Callback<DecodeLatentsReply> done);
  CallHandle tokenize(Request request, const TokenizeOptions& options, Callback<TokenizeReply> done);
  CallHandle decode(Request request, const DecodeOptions& options, Callback<DecodeReply> done);

  // Refuses new calls with kUnavailable. Accepted ones run to their end.
  void close();
  // Fails every accepted call, as `CallHandle::cancel` does but with `reason`.
  void cancel_all(const Status& reason);
  // `close`, then waits until every callback has run, but not for a stuck device. Not from a callback.
  void drain();

  std::vector<const ModelInfo*> models() const;  // In the order of loading.
  ModelLoad queued(const ModelInfo& model) const;
  std::vector<DeviceStats> devices() const;
  int threads() const;  // What --threads came to.
  // Why these devices were taken, for the log.
  const std::string& device_reason() const;
  // Who decodes JPEGs, for the log; empty while no model takes images.
  std::string image_decoding() const;

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace fuseline
