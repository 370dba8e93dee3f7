// The gRPC port: the native protocol, KServe's and TEI's, standard health and reflection.
#pragma once

#include <memory>
#include <optional>

#include "server/address.h"
#include "server/gateway.h"

namespace fuseline {

struct GrpcOptions {
  std::optional<ListenAddress> address;  // Absent: it serves only the connections that it adopts.
  int max_message_bytes = 256 << 20;     // --max-message-bytes
};

class GrpcServer {
 public:
  // `gateway` must outlive this. Throws kUnavailable if it cannot listen.
  GrpcServer(const GrpcOptions& options, Gateway& gateway);
  // Cancels whatever is still open, such as health watches and idle streams.
  ~GrpcServer();

  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;

  // With the port that it got.
  const std::optional<ListenAddress>& address() const;

  // Serves a connection that another port accepted, and of which nothing has been read. It owns the socket
  // from now on. Thread-safe.
  void adopt(int socket);

  // Makes standard health say what the gateway does; call it after each change of phase. The service ""
  // stands for readiness, and "liveness" for liveness.
  void update_health(const Gateway& gateway);

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace fuseline
