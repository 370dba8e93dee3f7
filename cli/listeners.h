// The server's ports.
#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "cli/settings.h"
#include "server/http/http_server.h"

namespace fuseline {

// Throws if two ports are the same, or one cannot be listened on. `ip` is what `--host` came to.
void check_ports(const Settings& settings, const std::string& ip);

class Listeners {
 public:
  // Opens them all, in whatever phase `gateway` is. It must outlive this.
  Listeners(const Settings& settings, const std::string& ip, Gateway& gateway);

  // Moves the gateway on, and tells those who watch its health. Thread-safe.
  void enter(Phase phase);

  const ListenAddress& http_address() const { return http_.address(); }
  std::string addresses() const;  // "gRPC on ..., HTTP on ..., metrics on ..."

 private:
  Gateway& gateway_;
  std::mutex entering_;
  std::optional<HttpServer> metrics_;  // On threads of its own, so that it answers however busy the rest are.
  GrpcServer grpc_;
  HttpServer http_;
};

}  // namespace fuseline
