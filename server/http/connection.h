// One client's connection: whom it is for, and if that is HTTP/1.1, its framing and limits.
#pragma once

#include <boost/asio/any_io_executor.hpp>
#include <boost/asio/awaitable.hpp>
#include <boost/asio/ip/tcp.hpp>

#include "server/byte_budget.h"
#include "server/http/connection_count.h"
#include "server/http/router.h"

namespace fuseline {

// What the connections of a port share.
struct PortContext {
  const Router& router;
  ConnectionCount& connections;
  ByteBudget& budget;
  // Parses large bodies and writes large replies, which would hold up the other connections of a thread.
  boost::asio::any_io_executor workers;
};

// Hands the socket to gRPC, or answers its requests, one at a time, until either side is done. Run it on the
// socket's executor, which must be a strand.
boost::asio::awaitable<void> serve_connection(boost::asio::ip::tcp::socket socket,
                                              ConnectionCount::Place place, const PortContext& port);

}  // namespace fuseline
