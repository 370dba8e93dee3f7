// Everything that a request's head decides: its route, whether it may pass, and what a browser is told.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "server/http/exchange.h"

namespace fuseline {

// A header that the request lacks is empty.
struct RequestHead {
  std::string_view verb;
  std::string_view target;
  std::string_view authorization;
  std::string_view content_encoding;
  std::string_view origin;
  std::string_view wanted_headers;  // Access-Control-Request-Headers
};

// Thread-safe.
class Router {
 public:
  // One of the two is set.
  struct Decision {
    std::unique_ptr<Exchange> exchange;    // Wants the body.
    std::optional<HttpResponse> response;  // Does not.
  };

  // `gateway` must outlive it.
  Router(HttpOptions options, Gateway& gateway);

  const HttpOptions& options() const { return options_; }
  Gateway& gateway() const { return gateway_; }

  Decision decide(const RequestHead& head, CallerId caller) const;
  bool is_public(const RequestHead& head) const;  // Whether it has a route that needs no key.
  // For a request that could not be read, in the protocol of its target if it got that far.
  HttpResponse refuse_unread(const RequestHead& head, const HttpError& error) const;
  // Lets a page read the response, if --cors-allow-origin names its origin.
  void add_cors_headers(const RequestHead& head, HttpResponse& response) const;

 private:
  const Route* find(std::string_view verb, std::string_view path) const;
  HttpResponse without_route(const RequestHead& head, const std::string& path) const;
  bool allows(std::string_view origin) const;

  HttpOptions options_;
  Gateway& gateway_;
  std::vector<Route> routes_;
};

}  // namespace fuseline
