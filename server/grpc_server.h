// The gRPC port: fuseline.v1.Inference, standard health and reflection.
#pragma once

#include <cstdint>
#include <memory>

#include "base/clock.h"
#include "engine/engine.h"
#include "server/address.h"
#include "server/metrics.h"

namespace fuseline {

struct GrpcOptions {
  ListenAddress address;
  int max_message_bytes = 256 << 20;  // --max-message-bytes
};

class GrpcServer {
 public:
  // Serves a started engine. It and `metrics` must outlive this. Throws kUnavailable if it cannot listen.
  GrpcServer(const GrpcOptions& options, Engine& engine, Metrics& metrics);
  // Cancels whatever is still open, such as health watches.
  ~GrpcServer();

  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;

  // With the port that it got.
  const ListenAddress& address() const;

  // Health says NOT_SERVING from now on.
  void report_not_serving();
  // Waits until the calls that are open now have had their replies sent, and returns how many had not by
  // `deadline`. Close the engine first: later calls are not waited for.
  int64_t wait_for_calls(TimePoint deadline);

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace fuseline
