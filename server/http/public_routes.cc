#include "server/http/routes.h"
#include "server/metrics_server.h"

namespace fuseline {
namespace {

void report_health(Exchange& exchange, const Status& health) {
  if (!health.ok()) throw Error(health.code, health.message);
  exchange.response().content_type = "text/plain";
}

void report_liveness(Exchange& exchange) { report_health(exchange, exchange.gateway().liveness()); }
void report_readiness(Exchange& exchange) { report_health(exchange, exchange.gateway().readiness()); }

}  // namespace

std::vector<Route> public_routes(const HttpOptions& options) {
  std::vector<Route> routes;
  const auto get = [&](std::string_view path, std::function<void(Exchange&)> handle) {
    routes.push_back(
        {.verb = "GET", .path = std::string(path), .handle = std::move(handle), .needs_key = false});
  };
  // Ours, then Triton's, then TEI's.
  for (const char* path : {"/livez", "/v2/health/live"}) get(path, report_liveness);
  for (const char* path : {"/readyz", "/v2/health/ready", "/health", "/ping", "/"})
    get(path, report_readiness);
  get("/metrics", [page = std::make_shared<MetricsPage>()](Exchange& exchange) {
    exchange.response() = {.content_type = "text/plain; version=0.0.4; charset=utf-8",
                           .body = page->scrape(exchange.gateway())};
  });
  for (const StaticFile& file : options.files) {
    get(file.path, [file](Exchange& exchange) {
      exchange.response() = {
          .content_type = file.content_type, .body = std::string(file.body), .headers = file.headers};
    });
  }
  return routes;
}

}  // namespace fuseline
