// gRPC: the native protocol, KServe's and TEI's, standard health and reflection.
#pragma once

#include <memory>

#include "server/gateway.h"

namespace fuseline {

class Tls;

struct GrpcOptions {
  int max_message_bytes = 256 << 20;  // --max-message-bytes
  Tls* tls = nullptr;                 // Optional; must outlive the server.
};

class GrpcServer {
 public:
  // `gateway` must outlive this. It listens nowhere itself, but serves what it adopts.
  GrpcServer(const GrpcOptions& options, Gateway& gateway);
  // Cancels whatever is still open, such as health watches and idle streams.
  ~GrpcServer();

  GrpcServer(const GrpcServer&) = delete;
  GrpcServer& operator=(const GrpcServer&) = delete;

  // Serves a connection that a port accepted, and of which nothing has been read. It owns the socket from now
  // on, which must be non-blocking and have TCP_NODELAY. Thread-safe.
  void adopt(int socket);

  // Makes standard health say what the gateway does; call it after each change of phase. The service ""
  // stands for readiness, and "liveness" for liveness.
  void update_health(const Gateway& gateway);

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace fuseline
