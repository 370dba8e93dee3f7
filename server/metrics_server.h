// GET /metrics, on threads of its own so that it answers however busy the models are.
#pragma once

#include <memory>
#include <string>

#include "engine/engine.h"
#include "server/address.h"
#include "server/metrics.h"

namespace prometheus {
class Exposer;
}  // namespace prometheus

namespace fuseline {

// What a scrape gives, in Prometheus's text format.
std::string metrics_text(const Metrics& metrics, const Engine& engine);

class MetricsServer {
 public:
  // Serves `metrics`, and the engine's queues and devices as they are at each scrape. Both must outlive it.
  // Throws kUnavailable if it cannot listen.
  MetricsServer(const ListenAddress& address, const Metrics& metrics, const Engine& engine);
  ~MetricsServer();

  MetricsServer(const MetricsServer&) = delete;
  MetricsServer& operator=(const MetricsServer&) = delete;

  // With the port that it got.
  const ListenAddress& address() const { return address_; }

 private:
  ListenAddress address_;
  std::shared_ptr<prometheus::Collectable> state_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace fuseline
