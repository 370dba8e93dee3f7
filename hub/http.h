// GET over libcurl: redirects, proxies, certificates, stalls and cancellation.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include "hub/settings.h"

namespace fuseline::hub {

struct HttpRequest {
  std::string url;
  uint64_t offset = 0;  // Asks for the bytes from here on. A server may send them all even so.
  std::chrono::seconds stall_timeout{};
  // Takes a successful answer's body, with each piece's place in the whole file. It may throw.
  std::function<void(uint64_t offset, std::string_view bytes)> on_bytes;
};

struct HttpResult {
  int status = 0;             // Of the last answer, or 0 if none came.
  std::string failure;        // Why the transfer broke off. Empty if it ran to its end.
  bool lasting = false;       // The failure lies in the settings, so another try cannot help.
  std::string error_code;     // The hub's X-Error-Code.
  std::string error_message;  // Its X-Error-Message, or else the first line of a plain error page.
  std::string next_page;      // From the Link header.
  std::chrono::seconds retry_after{};

  bool ok() const { return failure.empty() && (status == 200 || status == 206); }
};

// Keeps connections open between requests. For one thread at a time.
class Http {
 public:
  Http(const HubSettings& settings, std::stop_token stop);

  // Throws kCancelled, or what `on_bytes` throws. The token goes only to the endpoint's scheme, host and
  // port.
  HttpResult get(const HttpRequest& request);

 private:
  const HubSettings& settings_;
  std::stop_token stop_;
  std::shared_ptr<void> connections_;  // libcurl's multi handle.
};

// Escapes all but unreserved characters and those in `keep`.
std::string percent_encode(std::string_view value, std::string_view keep = {});

}  // namespace fuseline::hub
