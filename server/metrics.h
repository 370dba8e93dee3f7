// Counters and histograms of calls, batches and kernels (docs/metrics.md). Every label value comes from the
// server's configuration or from a fixed list, never from a caller.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "engine/call.h"
#include "engine/info.h"

namespace prometheus {
class Collectable;
}  // namespace prometheus

namespace fuseline {

// What a call asked for, whichever protocol it came by.
enum class Method : uint8_t {
  kEmbed,
  kRerank,
  kClassify,
  kTag,
  kGenerate,
  kEncodeImage,
  kDecodeLatents,
  kTokenize,
  kDecode
};

// In lower case, as "embed" or "encode_image".
std::string_view method_name(Method method);

enum class Protocol : uint8_t { kNativeGrpc, kNativeHttp, kKserveGrpc, kTeiGrpc, kTeiHttp, kOpenai, kCohere };

// "native_grpc", "native_http", "kserve_grpc", "tei_grpc", "tei_http", "openai" or "cohere".
std::string_view protocol_name(Protocol protocol);

// What a model has done since the start, by any protocol. Tokenizing and decoding do not count.
struct ModelTotals {
  int64_t successes = 0;  // Calls.
  int64_t inputs = 0;     // Theirs.
  Timings success_times;
  int64_t failures = 0;
  Duration failure_time{};
  int64_t batches = 0;
  std::chrono::system_clock::time_point last_call;
};

class Metrics {
 public:
  Metrics();
  ~Metrics();

  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;

  // Call it once, with the engine's models, before anything is recorded. Their series then start at 0.
  void set_models(std::span<const ModelInfo* const> models);

  // Thread-safe, and they look up no label once a series exists.
  void record_call(Method method, const Reply& reply, Protocol protocol);
  void record_batch(const BatchReport& report);

  ModelTotals totals(const ModelInfo& model) const;
  std::shared_ptr<prometheus::Collectable> registry() const;

 private:
  class Series;
  std::unique_ptr<Series> series_;
};

}  // namespace fuseline
