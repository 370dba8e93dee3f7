// A port. That for HTTP has TEI's, OpenAI's and Cohere's routes, the native methods as JSON, health and
// metrics. Those for metrics and for gRPC are such ports too, so one count covers every connection.
#pragma once

#include <memory>

#include "server/gateway.h"
#include "server/http/options.h"

namespace fuseline {

class HttpServer {
 public:
  // Serves on threads of its own. `gateway` must outlive this. Throws kUnavailable if it
  // cannot listen.
  HttpServer(const HttpOptions& options, Gateway& gateway);
  // Drains the engine, gives the last responses a moment, and closes every connection.
  ~HttpServer();

  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  // With the port that it got.
  const ListenAddress& address() const;

 private:
  class Core;
  std::unique_ptr<Core> core_;
};

}  // namespace fuseline
