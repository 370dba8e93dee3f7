#include "server/http/connection.h"

#include <array>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <ctime>
#include <memory>
#include <optional>
#include <utility>

namespace fuseline {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::awaitable;
using asio::ip::tcp;

constexpr uint32_t kMostHeadBytes = 32 << 10;
constexpr size_t kMostBufferBytes = 64 << 10;  // Which also bounds a chunk's own header.

using RequestParser = http::request_parser<http::string_body>;
using WireResponse = http::response<http::string_body>;

RequestHead head_of(const RequestParser& parser) {
  const auto& request = parser.get();
  return {.verb = request.method_string(),
          .target = request.target(),
          .authorization = request[http::field::authorization],
          .content_encoding = request[http::field::content_encoding],
          .origin = request[http::field::origin],
          .wanted_headers = request[http::field::access_control_request_headers]};
}

std::string http_date() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> date{};
  return {date.data(),
          std::strftime(date.data(), date.size(), "%a, %d %b %Y %T GMT", gmtime_r(&now, &parts))};
}

WireResponse to_wire(HttpResponse response, const RequestParser& parser, bool keep_alive) {
  WireResponse wire;
  wire.version(parser.get().version() == 10 ? 10 : 11);
  wire.result(response.status);
  wire.keep_alive(keep_alive);
  wire.set(http::field::date, http_date());
  for (const auto& [name, value] : response.headers) wire.insert(name, value);
  if (wire.result() == http::status::no_content) return wire;
  wire.set(http::field::content_type, response.content_type);
  wire.set("X-Content-Type-Options", "nosniff");
  wire.content_length(response.body.size());
  if (parser.get().method() != http::verb::head) wire.body() = std::move(response.body);
  return wire;
}

// Everything here runs on the socket's strand.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, const Router& router)
      : router_(router), socket_(std::move(socket)), watchdog_(socket_.get_executor()) {
    // A client is a pool of connections, which together get one caller's share.
    caller_ = std::hash<std::string>()(socket_.remote_endpoint(error_).address().to_string());
    socket_.set_option(tcp::no_delay(true), error_);
  }

  awaitable<void> run() {
    extend_deadline();
    watch();
    if (options().on_http2 && co_await speaks_http2()) {
      options().on_http2(socket_.release());
      co_return;
    }
    buffer_.reserve(kMostBufferBytes / 4);
    while (co_await answer_request()) {
    }
    co_await linger();
  }

 private:
  const HttpOptions& options() const { return router_.options(); }

  // Resumes the coroutine, with the outcome in `error_`.
  auto resume() { return asio::redirect_error(asio::use_awaitable, error_); }

  // Moving the deadline is a mere store: the watchdog looks at it when it next wakes.
  void extend_deadline() { deadline_ = Clock::real().now() + options().timeout; }
  bool timed_out() const { return Clock::real().now() >= deadline_; }

  bool too_old() const {
    const Duration most = router_.gateway().options().limits.max_connection_age;
    return most > Duration{} && Clock::real().now() - opened_ >= most;
  }

  // Past the deadline it cancels again and again, as it may have struck between two reads of one operation.
  void watch() {
    const TimePoint now = Clock::real().now();
    watchdog_.expires_at(std::clamp(deadline_, now + options().timeout / 16, now + options().timeout));
    watchdog_.async_wait([weak = weak_from_this()](boost::system::error_code error) {
      const auto self = weak.lock();
      if (!self) return;
      if (self->timed_out()) self->socket_.cancel(error);
      self->watch();
    });
  }

  awaitable<size_t> peek(asio::mutable_buffer bytes) {
    return socket_.async_receive(bytes, tcp::socket::message_peek, resume());
  }

  awaitable<bool> speaks_http2() {
    std::array<char, 4> first{};
    const size_t count = co_await peek(asio::buffer(first));
    co_return std::string_view(first.data(), count) == "PRI ";
  }

  // Returns whether the connection can take another.
  awaitable<bool> answer_request() {
    RequestParser parser;
    parser.header_limit(kMostHeadBytes);
    parser.body_limit(options().max_body_bytes);
    while (!error_ && !parser.is_header_done())
      co_await http::async_read_some(socket_, buffer_, parser, resume());

    // Beast would take such a body for the next request.
    if (!error_ && !parser.chunked() && parser.get().count(http::field::transfer_encoding) > 0)
      error_ = http::error::bad_transfer_encoding;

    const Gateway::OpenCall open_call = router_.gateway().open_call();
    Router::Decision decision;
    if (!error_) decision = router_.decide(head_of(parser), caller_);
    // No other verb has a use for a body, and some of their routes need no key.
    if (decision.exchange && parser.get().method() == http::verb::post) co_await read_body(parser);
    if (error_) {
      client_done_ = error_ == http::error::partial_message;
      const std::optional<HttpError> fault = reading_fault(parser);
      if (!fault) co_return false;
      decision.response = router_.refuse_unread(head_of(parser), *fault);
    } else if (decision.exchange) {
      co_await wait_for(*decision.exchange, std::move(parser.get().body()));
      decision.response = decision.exchange->finish();
    }
    decision.exchange.reset();

    router_.add_cors_headers(head_of(parser), *decision.response);
    const bool keep_alive = !error_ && !client_done_ && parser.is_done() && parser.keep_alive() &&
                            !too_old() && !router_.gateway().stopping();
    co_await send(to_wire(std::move(*decision.response), parser, keep_alive));
    co_return keep_alive && !error_;
  }

  awaitable<void> read_body(RequestParser& parser) {
    const auto& request = parser.get();
    if (!parser.is_done() && request.version() >= 11 &&
        boost::beast::iequals(request[http::field::expect], "100-continue")) {
      co_await send(WireResponse(http::status::continue_, 11));
    }
    if (parser.content_length().value_or(0) > kMostBufferBytes) buffer_.reserve(kMostBufferBytes);
    parser.eager(true);
    while (!error_ && !parser.is_done()) {
      extend_deadline();
      co_await http::async_read_some(socket_, buffer_, parser, resume());
    }
  }

  // What to say of `error_`. Absent if the client has gone, or had asked nothing.
  std::optional<HttpError> reading_fault(const RequestParser& parser) const {
    const auto fault = [](int status, const std::string& message) {
      return HttpError(status, Code::kInvalidArgument, message);
    };
    if (error_ == asio::error::operation_aborted && parser.got_some()) {
      return fault(408, text("the request stalled for {} s; send it sooner, or raise --http-timeout",
                             to_seconds(options().timeout)));
    }
    if (error_ == http::error::body_limit) {
      return fault(413, text("the body has over {} bytes; split the call, or raise --max-body-bytes",
                             options().max_body_bytes));
    }
    if (error_ == http::error::header_limit) {
      return fault(431, text("the request's headers have over {} bytes", kMostHeadBytes));
    }
    const bool malformed = error_.category() == make_error_code(http::error::bad_method).category();
    if (!malformed || error_ == http::error::end_of_stream) return std::nullopt;
    return fault(400, text("the request is not plain HTTP/1.1: {}", error_.message()));
  }

  // Runs the exchange to its end, and cancels it if the client goes away first.
  awaitable<void> wait_for(Exchange& exchange, std::string body) {
    deadline_ = kNoDeadline;
    bool ended = false;
    asio::steady_timer sleep(socket_.get_executor(), kNoDeadline);
    exchange.start(std::move(body), [&, strand = socket_.get_executor()] {
      asio::post(strand, [&] {
        ended = true;
        socket_.cancel(error_);
        sleep.cancel();
      });
    });
    // A byte would be of the next request, and says that the client is still there.
    std::array<char, 1> next{};
    co_await peek(asio::buffer(next));
    client_done_ = error_ && error_ != asio::error::operation_aborted;
    if (!ended && client_done_) exchange.cancel();
    if (!ended) co_await sleep.async_wait(resume());
    error_.clear();
  }

  awaitable<void> send(WireResponse response) {
    http::response_serializer<http::string_body> serializer(response);
    do {
      extend_deadline();
      co_await http::async_write_some(socket_, serializer, resume());
    } while (!error_ && !serializer.is_done());
    extend_deadline();
  }

  // Closing with bytes unread would reset the connection, and a client that is still sending its body would
  // lose the response.
  awaitable<void> linger() {
    if (error_ || client_done_) co_return;
    socket_.shutdown(tcp::socket::shutdown_send, error_);
    buffer_.clear();
    while (!error_ && !timed_out())
      co_await socket_.async_read_some(buffer_.prepare(buffer_.capacity()), resume());
  }

  const Router& router_;
  tcp::socket socket_;
  asio::steady_timer watchdog_;
  const TimePoint opened_ = Clock::real().now();
  TimePoint deadline_ = kNoDeadline;
  boost::beast::flat_buffer buffer_{kMostBufferBytes};
  boost::system::error_code error_;  // Of the last operation.
  bool client_done_ = false;         // Asio reports the end of a stream once, and a further read would wait.
  CallerId caller_ = 0;
};

}  // namespace

awaitable<void> serve_connection(tcp::socket socket, const Router& router) {
  const auto connection = std::make_shared<Connection>(std::move(socket), router);
  co_await connection->run();
}

}  // namespace fuseline
