// What every protocol's adapter shares, on either port: the engine, the key, the books, the server's health,
// and the count of open calls that a shutdown waits for.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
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

// A server's life. It may skip a phase, but never goes back.
enum class Phase : uint8_t {
  kLoading,  // Live, but not ready: calls are refused.
  kReady,
  kLeaving,   // No longer ready, so that balancers turn away; calls are still served.
  kDraining,  // Accepted calls are being finished.
  kFailed,    // A device has failed, and only a restart helps.
};

// Thread-safe.
class Gateway {
  struct Release {
    void operator()(std::atomic<int64_t>* count) const { --*count; }
  };

 public:
  // Hold one from a call's arrival until its reply has been sent.
  using OpenCall = std::unique_ptr<std::atomic<int64_t>, Release>;

  // `engine` and `metrics` must outlive this.
  Gateway(GatewayOptions options, Engine& engine, Metrics& metrics);

  const GatewayOptions& options() const { return options_; }
  Engine& engine() const { return engine_; }
  const Metrics& metrics() const { return metrics_; }
  std::span<const ModelInfo* const> models() const;  // None until they are all loaded.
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

  // Gives the engine's models to the adapters and the metrics, starts it, and enters kReady.
  void begin_serving();
  // Does nothing if it is in a later phase.
  void enter(Phase phase);
  // Ok, or kUnavailable with the reason.
  Status liveness() const;
  Status readiness() const;
  bool stopping() const { return phase_ > Phase::kReady; }
  // Throws kUnavailable before `begin_serving`.
  void require_models() const;

  // It counts no more from kDraining on. Close the engine next.
  OpenCall open_call();
  // Returns how many calls were still open at `deadline`.
  int64_t wait_for_calls(TimePoint deadline) const;

 private:
  GatewayOptions options_;
  Engine& engine_;
  Metrics& metrics_;
  std::vector<const ModelInfo*> models_;  // Written once, before `loaded_`.
  std::atomic<bool> loaded_ = false;
  mutable std::mutex loading_;  // Keeps early refusals out of the metrics while they get their models.
  std::atomic<Phase> phase_ = Phase::kLoading;
  std::atomic<int64_t> open_calls_ = 0;
  mutable Vacancies vacancies_;
};

}  // namespace fuseline
