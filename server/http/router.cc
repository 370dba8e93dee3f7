#include "server/http/router.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/ascii.h"
#include "server/escape.h"
#include "server/http/errors.h"
#include "server/http/routes.h"

namespace fuseline {
namespace {

// Without the query, with %XX decoded, and with the spare slashes gone that joining a base URL and a path
// leaves.
std::string path_of(std::string_view target) {
  target = target.substr(0, target.find('?'));
  if (const size_t scheme = target.find("://");
      !target.starts_with('/') && scheme != std::string_view::npos) {
    target.remove_prefix(std::min(target.find('/', scheme + 3), target.size()));
  }
  std::string path = "/";
  for (size_t i = 0; i < target.size(); ++i) {
    const char* next = target.data() + i + 1;
    uint8_t byte = 0;
    if (target[i] == '%' && i + 2 < target.size() &&
        std::from_chars(next, next + 2, byte, 16).ptr == next + 2) {
      path += static_cast<char>(byte);
      i += 2;
    } else if (target[i] != '/' || !path.ends_with('/')) {
      path += target[i];
    }
  }
  if (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

bool takes_path(const Route& route, std::string_view path) {
  const std::string_view own = route.path;
  return own.ends_with('*') ? path.starts_with(own.substr(0, own.size() - 1)) : path == own;
}

Protocol likely_protocol(std::string_view path) {
  if (path.starts_with("/fuseline.")) return Protocol::kNativeHttp;
  return path.starts_with("/v1/") ? Protocol::kOpenai : Protocol::kTeiHttp;
}

}  // namespace

Router::Router(HttpOptions options, Gateway& gateway) : options_(std::move(options)), gateway_(gateway) {
  for (const std::vector<Route>& routes : {openai_routes(), tei_routes(), tei_info_routes(), native_routes(),
                                           cohere_routes(), public_routes(options_)}) {
    routes_.insert(routes_.end(), routes.begin(), routes.end());
  }
  if (options_.probes_only) std::erase_if(routes_, [](const Route& route) { return route.needs_key; });
}

const Route* Router::find(std::string_view verb, std::string_view path) const {
  if (verb == "HEAD") verb = "GET";
  const auto found = std::ranges::find_if(
      routes_, [&](const Route& route) { return takes_path(route, path) && route.verb == verb; });
  return found != routes_.end() ? &*found : nullptr;
}

Router::Decision Router::decide(const RequestHead& head, CallerId caller) const {
  const std::string path = path_of(head.target);
  const Route* route = find(head.verb, path);
  if (route == nullptr) return {.response = without_route(head, path)};
  try {
    if (const Status key = route->needs_key ? gateway_.check_key(head.authorization) : Status(); !key.ok()) {
      throw Error(key.code, key.message);
    }
    if (route->needs_key) gateway_.require_models();
    if (!head.content_encoding.empty() && ascii_lower(head.content_encoding) != "identity") {
      throw HttpError(
          415, Code::kInvalidArgument,
          text("Content-Encoding is {}, but this server reads only plain bodies; send it uncompressed",
               abridged(head.content_encoding, 40)));
    }
    std::string rest = route->path.ends_with('*') ? path.substr(route->path.size() - 1) : "";
    return {.exchange = std::make_unique<Exchange>(gateway_, options_, *route, std::move(rest), caller)};
  } catch (...) {
    return {.response = refuse(gateway_, *route)};
  }
}

HttpResponse Router::without_route(const RequestHead& head, const std::string& path) const {
  std::string verbs;
  if (find("GET", path) != nullptr) verbs = "GET, HEAD";
  if (find("POST", path) != nullptr) verbs += verbs.empty() ? "POST" : ", POST";
  HttpResponse response{.status = 204};
  try {
    if (verbs.empty() && options_.probes_only) {
      throw HttpError(404, Code::kNotFound,
                      "this port has /metrics, /livez and /readyz; calls go to --http-port");
    }
    if (verbs.empty() && (path == "/v2" || path.starts_with("/v2/models/"))) {
      throw HttpError(404, Code::kNotFound,
                      "KServe is served over gRPC alone; use tritonclient.grpc, or -i grpc");
    }
    if (verbs.empty()) {
      throw HttpError(
          404, Code::kNotFound,
          text("there is no route {}; try /embed, /rerank, /predict, /v1/embeddings, /v1/rerank or "
               "/fuseline.v1.Inference/Embed",
               abridged(path, 100)));
    }
    if (head.verb != "OPTIONS") {
      throw HttpError(405, Code::kInvalidArgument,
                      text("{} takes {}, not {}", abridged(path, 100), verbs, abridged(head.verb, 20)));
    }
    if (allows(head.origin)) {
      response.headers = {{"Access-Control-Allow-Methods", verbs},
                          {"Access-Control-Allow-Headers", std::string(head.wanted_headers)},
                          {"Access-Control-Max-Age", "600"}};
    }
  } catch (...) {
    response = current_error_response(likely_protocol(path));
  }
  if (!verbs.empty()) response.headers.emplace_back("Allow", verbs);
  return response;
}

bool Router::is_public(const RequestHead& head) const {
  const Route* route = find(head.verb, path_of(head.target));
  return route != nullptr && !route->needs_key;
}

HttpResponse Router::refuse_unread(const RequestHead& head, const HttpError& error) const {
  const std::string path = path_of(head.target);
  const Route* route = find(head.verb, path);
  try {
    throw error;
  } catch (...) {
    return route != nullptr ? refuse(gateway_, *route) : current_error_response(likely_protocol(path));
  }
}

bool Router::allows(std::string_view origin) const {
  const auto matches = [&](const std::string& allowed) { return allowed == "*" || allowed == origin; };
  return !origin.empty() && std::ranges::any_of(options_.cors_origins, matches);
}

void Router::add_cors_headers(const RequestHead& head, HttpResponse& response) const {
  if (options_.cors_origins.empty()) return;
  response.headers.emplace_back("Vary", "Origin");
  if (!allows(head.origin)) return;
  const bool any = std::ranges::count(options_.cors_origins, "*") > 0;
  response.headers.emplace_back("Access-Control-Allow-Origin", any ? "*" : head.origin);
  response.headers.emplace_back("Access-Control-Expose-Headers", "*");
}

}  // namespace fuseline
