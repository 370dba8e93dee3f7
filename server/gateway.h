// What every protocol's adapter shares, on either port: the engine, the key, the books, and the count of open
// calls that a shutdown waits for.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "engine/engine.h"
#include "server/limits.h"
#include "server/metrics.h"
#include "server/vacancies.h"

namespace fuseline {

struct GatewayOptions {
  std::string api_key;  // --api-key; empty lets everyone in.
  // --max-client-batch-size: the most inputs in a call of TEI's, OpenAI's or Cohere's; 0 for what the queue
  // holds.
  int max_client_batch_size = 0;
  ClientLimits limits;
};

// Thread-safe.
class Gateway {
  struct Release {
    void operator()(std::atomic<int64_t>* count) const { --*count; }
  };

 public:
  // Hold one from a call's arrival until its reply has been sent.
  using OpenCall = std::unique_ptr<std::atomic<int64_t>, Release>;

  // `engine` has its models. It and `metrics` must outlive this.
  Gateway(GatewayOptions options, Engine& engine, Metrics& metrics);

  const GatewayOptions& options() const { return options_; }
  Engine& engine() const { return engine_; }
  const Metrics& metrics() const { return metrics_; }
  std::span<const ModelInfo* const> models() const { return models_; }
  // By its name, or else its hub id. Null if there is none.
  const ModelInfo* find_model(std::string_view name) const;
  std::string model_names() const;  // "minilm, clip", for a message.
  int64_t largest_queue() const;    // In inputs.

  // `authorization` is that header's value, or empty if there is none. Ok for "Bearer KEY", or if the server
  // has no key; otherwise kPermissionDenied, which is HTTP's 401 and gRPC's UNAUTHENTICATED. The time taken
  // says nothing of the key.
  Status check_key(std::string_view authorization) const;

  // Puts an ended call in the metrics and the log. Refusals count too.
  void record(Protocol protocol, Method method, const Reply& reply, size_t inputs) const;
  // Hears of each call that `record` is given, but for those that a full queue refused.
  Vacancies& vacancies() const { return vacancies_; }

  OpenCall open_call();
  // From now on health checks fail, and `open_call` counts no more. Close the engine next.
  void begin_draining() { draining_ = true; }
  bool draining() const { return draining_; }
  // Returns how many calls were still open at `deadline`.
  int64_t wait_for_calls(TimePoint deadline) const;

 private:
  GatewayOptions options_;
  Engine& engine_;
  Metrics& metrics_;
  std::vector<const ModelInfo*> models_;
  std::atomic<bool> draining_ = false;
  std::atomic<int64_t> open_calls_ = 0;
  mutable Vacancies vacancies_;
};

}  // namespace fuseline
