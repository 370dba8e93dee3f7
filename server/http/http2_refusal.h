// Just enough HTTP/2 to tell a gRPC client why its connection is not served. gRPC itself could only close it,
// and the client would learn nothing.
#pragma once

#include <string_view>

#include "server/http/wire.h"

namespace fuseline {

// Fails each call with UNAVAILABLE and `reason`, which is ASCII with no '%', until the client leaves or the
// deadline passes. Nothing may have been read from the connection.
Wire::Task<void> refuse_http2(Wire& wire, std::string_view reason);

}  // namespace fuseline
