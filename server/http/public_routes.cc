#include "server/http/routes.h"
#include "server/metrics_server.h"

namespace fuseline {
namespace {

void report_health(Exchange& exchange) {
  if (exchange.gateway().draining()) fail(Code::kUnavailable, "the server is stopping");
  exchange.response().content_type = "text/plain";
}

void report_metrics(Exchange& exchange) {
  const Gateway& gateway = exchange.gateway();
  exchange.response() = {.content_type = "text/plain; version=0.0.4; charset=utf-8",
                         .body = metrics_text(gateway.metrics(), gateway.engine())};
}

}  // namespace

std::vector<Route> public_routes(const HttpOptions& options) {
  std::vector<Route> routes;
  const auto get = [&](std::string_view path, std::function<void(Exchange&)> handle) {
    routes.push_back(
        {.verb = "GET", .path = std::string(path), .handle = std::move(handle), .needs_key = false});
  };
  for (const std::string_view path : {"/health", "/ping", "/"}) get(path, report_health);
  // Triton's probes. A server that is stopping still lives.
  get("/v2/health/ready", report_health);
  get("/v2/health/live", [](Exchange& exchange) { exchange.response().content_type = "text/plain"; });
  get("/metrics", report_metrics);
  for (const StaticFile& file : options.files) {
    get(file.path, [file](Exchange& exchange) {
      exchange.response() = {
          .content_type = file.content_type, .body = std::string(file.body), .headers = file.headers};
    });
  }
  return routes;
}

}  // namespace fuseline
