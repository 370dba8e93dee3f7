// One client's connection: HTTP/1.1's framing, limits and timeouts.
#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/ip/tcp.hpp>

#include "server/http/router.h"

namespace fuseline {

// Answers the socket's requests, one at a time, until either side is done. Run it on the socket's executor,
// which must be a strand.
boost::asio::awaitable<void> serve_connection(boost::asio::ip::tcp::socket socket, const Router& router);

}  // namespace fuseline
