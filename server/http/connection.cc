#include "server/http/connection.h"

#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "server/http/http1.h"
#include "server/http/http2_refusal.h"
#include "server/http/wire.h"

namespace fuseline {
namespace {

using boost::asio::awaitable;

// All that a connection past --max-connections gets, to ask and to read why it is refused.
constexpr Duration kSurplusPatience = std::chrono::seconds(2);

enum class Opening : uint8_t { kTls, kHttp2, kOther };

awaitable<Opening> peek_opening(Wire& wire) {
  std::array<char, 4> bytes{};
  const size_t count = co_await wire.peek(bytes);
  const std::string_view first(bytes.data(), count);
  constexpr char kHandshakeRecord = 0x16;
  if (first.starts_with(kHandshakeRecord)) co_return Opening::kTls;
  co_return first == "PRI " ? Opening::kHttp2 : Opening::kOther;
}

// Leaves the hello unread, since gRPC makes its own handshakes. Browsers and curl offer HTTP/2 as well, but
// never alone.
awaitable<bool> hello_is_for_grpc(Wire& wire, const TlsIdentity& identity) {
  std::string bytes(16 << 10, '\0');
  for (size_t seen = 0; !wire.error;) {
    const size_t count = co_await wire.peek(bytes);
    if (count == seen || count == bytes.size()) break;
    const ClientHello hello = read_client_hello(identity, std::string_view(bytes).substr(0, count));
    if (hello != ClientHello::kPartial) co_return hello == ClientHello::kHttp2Only;
    seen = count;
    co_await wire.wait_for_bytes(seen + 1);
  }
  co_return false;
}

}  // namespace

awaitable<void> serve_connection(boost::asio::ip::tcp::socket socket, ConnectionCount::Place place,
                                 const PortContext& port) {
  const HttpOptions& options = port.router.options();
  const bool surplus = ConnectionCount::is_surplus(place);
  const Duration patience = surplus ? std::min(options.timeout, kSurplusPatience) : options.timeout;
  const std::shared_ptr<Wire> wire = Wire::open(std::move(socket), {patience, options.min_transfer_rate});
  Opening opening = co_await peek_opening(*wire);
  if (wire->error) co_return;

  std::optional<Refusal> refusal;
  bool for_grpc = options.grpc_only || (opening == Opening::kHttp2 && options.on_http2);
  std::shared_ptr<const TlsIdentity> identity;
  if (options.tls != nullptr && opening == Opening::kTls) {
    identity = options.tls->identity();
    if (!for_grpc) for_grpc = co_await hello_is_for_grpc(*wire, *identity);
  } else if (options.tls != nullptr) {
    refusal = {HttpError(400, Code::kInvalidArgument, "this port needs TLS; call it with https://"),
               Refusal::kSparesProbes};
  }
  if (surplus && !refusal) {
    refusal = {HttpError(503, Code::kUnavailable,
                         text("the server has its {} connections; retry later, or raise --max-connections",
                              port.connections.most())),
               Refusal::kSparesPublicRoutes};
  }
  if (wire->error) co_return;
  if (for_grpc && !refusal) {
    port.connections.hand_over(std::move(place), wire->socket().native_handle());
    options.on_http2(wire->socket().release());
    co_return;
  }

  if (identity) {
    co_await wire->begin_tls(*identity);
    if (wire->error == boost::asio::error::connection_aborted)
      co_await wire->linger();  // For the alert's sake.
    if (!wire->error) opening = co_await peek_opening(*wire);
    if (wire->error) co_return;
  }
  if (opening == Opening::kHttp2) {
    const std::string reason = refusal    ? refusal->error.what()
                               : identity ? "for gRPC, offer only h2 by ALPN, or call --grpc-port"
                                          : "this port has no gRPC; call --grpc-port";
    co_await refuse_http2(*wire, reason);
  } else {
    co_await serve_http1(*wire, port, std::move(refusal));
  }
}

}  // namespace fuseline
