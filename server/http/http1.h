// HTTP/1.1's framing, limits and timeouts.
#pragma once

#include <optional>

#include "server/http/connection.h"
#include "server/http/wire.h"

namespace fuseline {

// Why a connection is not served. It gets one response, which is this error unless the route is spared.
struct Refusal {
  enum Spares : uint8_t {
    kSparesProbes,
    kSparesPublicRoutes
  };  // /livez and /readyz, or all that need no key.

  HttpError error;
  Spares spares;
};

// Answers requests, one at a time, until either side is done.
Wire::Task<void> serve_http1(Wire& wire, const PortContext& port, std::optional<Refusal> refusal);

}  // namespace fuseline
