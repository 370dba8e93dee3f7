// The server's ports.
#pragma once

#include <memory>
#include <mutex>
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

  const ListenAddress& http_address() const { return http_port_->address(); }
  std::string_view scheme() const { return tls_ ? "https" : "http"; }
  std::string addresses() const;  // "gRPC on ..., HTTP on ..., metrics on ..."

 private:
  Gateway& gateway_;
  std::mutex entering_;
  std::unique_ptr<Tls> tls_;  // Null without TLS.
  // On threads of its own, so that it answers however busy the rest are. It never has TLS. May be null.
  std::unique_ptr<HttpServer> metrics_port_;
  GrpcServer grpc_;
  std::unique_ptr<HttpServer> http_port_;
  std::unique_ptr<HttpServer> grpc_port_;  // May be null.
};

}  // namespace fuseline
