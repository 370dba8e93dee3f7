// How the HTTP port is set up. The comments name the flags that messages refer to.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "server/address.h"

namespace fuseline {

class ConnectionCount;
class Tls;

using HttpHeaders = std::vector<std::pair<std::string_view, std::string>>;  // The names are literals.

// What GET of `path` returns, to anyone: no key is asked for. The views must outlive the server.
struct StaticFile {
  std::string_view path;  // "/ui". A query, or a slash at the end, makes no difference.
  std::string_view content_type;
  std::string_view body;
  HttpHeaders headers;
};

struct HttpOptions {
  ListenAddress address{.port = 8000};  // --host, --http-port
  int64_t max_body_bytes = 256 << 20;   // --max-body-bytes
  // --http-timeout: for a request's head to arrive, and for any progress in its body or its reply. An idle
  // connection is closed after it. It outlasts the 60 s after which load balancers close theirs.
  Duration timeout = std::chrono::seconds(75);
  // --min-transfer-rate, in bytes a second: a body or a reply may fall `timeout` behind it, and no more.
  int64_t min_transfer_rate = 16 << 10;
  int max_json_depth = 64;  // --max-json-depth
  Tls* tls = nullptr;       // Optional; must outlive the server.
  // --cors-allow-origin: as browsers spell one, "https://example.com"; or "*" for any.
  std::vector<std::string> cors_origins;
  bool auto_truncate = true;      // --auto-truncate: for TEI's, OpenAI's and Cohere's routes.
  bool openai_token_ids = false;  // --openai-token-ids: /v1/embeddings takes token ids.
  std::vector<StaticFile> files;
  bool probes_only = false;  // For the metrics port: health and /metrics, and no calls.
  // If set, takes over each connection that opens as HTTP/2, or asks for that alone in its TLS hello, with
  // nothing read from it. On any thread.
  std::function<void(int descriptor)> on_http2;
  bool grpc_only = false;  // For the gRPC port: `on_http2` takes every connection.
  // That of --max-connections, which ports may share. Without it, a port has a few of its own.
  std::shared_ptr<ConnectionCount> connections;
};

}  // namespace fuseline
