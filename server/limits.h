// What clients may hold of the server before and after the engine has their calls, on any port.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "base/clock.h"

namespace fuseline {

// Each has the flag of its name.
struct ClientLimits {
  int max_connections = 10'000;  // Of the HTTP port and the gRPC port together.
  int max_streams = 32'768;      // Open gRPC calls, unary ones too, of all connections together.
  // Of requests and replies, from a call's first byte to its last. HTTP and gRPC each have this much.
  int64_t max_buffered_bytes = int64_t{2} << 30;
  Duration max_connection_age{};  // 0 for no limit.
  // For a gRPC connection to have a call, a unary call's request to arrive, and a reply to be read.
  Duration grpc_idle_timeout = std::chrono::minutes(5);
  std::string caller_header;  // In lower case. Empty: a caller is known by its connection or its address.
};

}  // namespace fuseline
