// An engine on the reference back end, made to look like a GPU that a test can hold still or break.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/engine.h"
#include "tests/models/tiny_models.h"

namespace fuseline::tiny {

struct DeviceControls {
  std::atomic<bool> held = false;    // No batch finishes.
  std::atomic<bool> broken = false;  // Every wait throws kUnavailable.
  std::atomic<bool> has_cache = true;
  std::atomic<int> in_flight = 0;
  std::atomic<int> sequences = 0;         // Submitted since the engine started.
  std::atomic<int> optional_outputs = 0;  // Batches that asked for them.
  std::atomic<int64_t> largest_image = 0;
};

struct SeenBatch {
  int tokens = 0;
  int sequences = 0;
  bool timed = false;
};

template <typename ReplyType>
struct Pending {
  CallHandle handle;
  std::future<ReplyType> reply;
};

class Rig final : private EngineObserver {
 public:
  Rig();
  ~Rig() override { device.held = false; }

  const ModelInfo& load(const std::string& name, const Folder& folder, const ModelOptions& options = {});
  void start();

  // These start the engine if need be. A second callback for one call aborts the test.
  Pending<EmbedReply> begin(Request request, const EmbedOptions& options);
  Pending<ClassifyReply> begin(Request request, const ClassifyOptions& options);
  Pending<GenerateReply> begin(Request request, const GenerateOptions& options);
  Pending<EncodeImageReply> begin(Request request, const EncodeImageOptions& options);
  Pending<DecodeLatentsReply> begin(Request request, const DecodeLatentsOptions& options);
  EmbedReply embed(Request request, const EmbedOptions& options = {});
  ClassifyReply classify(Request request, const ClassifyOptions& options = {});
  RerankReply rerank(Request request, const RerankOptions& options = {});
  TagReply tag(Request request, const TagOptions& options = {});
  TokenizeReply tokenize(Request request, const TokenizeOptions& options = {});

  std::vector<SeenBatch> batches() const;
  Engine& engine() { return *engine_; }

  DeviceControls device;
  std::atomic<int> device_failures = 0;

 private:
  void on_batch(const BatchReport& report) noexcept override;
  void on_device_failure(const Status& /*status*/) noexcept override { ++device_failures; }

  mutable std::mutex mutex_;
  std::vector<SeenBatch> batches_;
  std::once_flag started_;
  std::unique_ptr<Engine> engine_;
};

// Whether the condition comes true within half a minute.
bool eventually(const std::function<bool()>& condition);

std::string repeated(std::string_view part, int times);

}  // namespace fuseline::tiny
