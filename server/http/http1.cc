#include "server/http/http1.h"

#include <array>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <ctime>
#include <functional>
#include <utility>

namespace fuseline {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::awaitable;

constexpr uint32_t kMostHeadBytes = 32 << 10;
constexpr size_t kMostBufferBytes = 64 << 10;  // Which also bounds a chunk's own header.
// Past these, parsing a body or writing a reply takes over a millisecond, and is left to the workers.
constexpr size_t kLightBodyBytes = 256 << 10;
constexpr size_t kLightInputs = 64;
constexpr int64_t kLightResultBytes = 512 << 10;

using RequestParser = http::request_parser<http::string_body>;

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

// A response `in_parts` has no length. HTTP/1.0 has no chunks either, and ends it by closing.
std::string head_text(const HttpResponse& response, bool http_1_0, bool keep_alive, bool in_parts = false) {
  const std::string_view reason = http::obsolete_reason(http::int_to_status(response.status));
  std::string head = text("HTTP/1.{} {} {}\r\n", http_1_0 ? 0 : 1, response.status, reason);
  const auto add = [&](std::string_view name, std::string_view value) {
    head.append(name).append(": ").append(value).append("\r\n");
  };
  if (keep_alive == http_1_0) add("Connection", keep_alive ? "keep-alive" : "close");
  add("Date", http_date());
  for (const auto& [name, value] : response.headers) add(name, value);
  if (response.status != 204) {
    add("Content-Type", response.content_type);
    add("X-Content-Type-Options", "nosniff");
    if (!in_parts) add("Content-Length", std::to_string(response.body.size()));
    if (in_parts && !http_1_0) add("Transfer-Encoding", "chunked");
  }
  return head.append("\r\n");
}

// Everything here runs on the socket's strand, but for what is given to `run_on_worker`.
class Http1Connection {
 public:
  Http1Connection(Wire& wire, const PortContext& port, std::optional<Refusal> refusal)
      : wire_(wire), error_(wire.error), port_(port), router_(port.router), refusal_(std::move(refusal)) {
    // A client is a pool of connections, which together get one caller's share.
    address_ = std::hash<std::string>()(wire.socket().remote_endpoint(error_).address().to_string());
    buffer_.reserve(kMostBufferBytes / 4);
  }

  awaitable<void> run() {
    while (co_await answer_request()) {
    }
    if (!error_ && !client_done_) co_await wire_.linger();
  }

 private:
  const HttpOptions& options() const { return router_.options(); }
  const ClientLimits& limits() const { return router_.gateway().options().limits; }

  // Returns whether the connection can take another.
  awaitable<bool> answer_request() {
    RequestParser parser;
    parser.header_limit(kMostHeadBytes);
    parser.body_limit(options().max_body_bytes);
    while (!error_ && !parser.is_header_done()) co_await parse_some(parser);

    // Beast would take such a body for the next request.
    if (!error_ && !parser.chunked() && parser.get().count(http::field::transfer_encoding) > 0)
      error_ = http::error::bad_transfer_encoding;

    const Gateway::OpenCall open_call = router_.gateway().open_call();
    ByteBudget::Share share(port_.budget);
    Router::Decision decision;
    Status room;
    if (!error_) decision = decide(parser);
    // No other verb has a use for a body, and some of their routes need no key.
    if (decision.exchange && parser.get().method() == http::verb::post)
      room = co_await read_body(parser, share);
    std::string body = std::move(parser.get().body());

    if (error_ || !room.ok()) {
      client_done_ = error_ == http::error::partial_message;
      const std::optional<HttpError> fault =
          error_ ? reading_fault(parser) : HttpError(429, room.code, room.message);
      if (!fault) co_return false;
      decision.response = router_.refuse_unread(head_of(parser), *fault);
      std::string().swap(body);
    } else if (decision.exchange) {
      decision.response = co_await run_exchange(*decision.exchange, std::move(body), parser);
    }
    decision.exchange.reset();
    share.hold(std::ssize(decision.response->body));

    if (streaming_) {
      if (!error_) co_await send_event(std::move(decision.response->body), parser, /*last=*/true);
      co_return *std::exchange(streaming_, std::nullopt) && !error_ && may_stay_open();
    }
    router_.add_cors_headers(head_of(parser), *decision.response);
    const bool keep_alive = !error_ && parser.is_done() && parser.keep_alive() && may_stay_open();
    co_await send(std::move(*decision.response), parser, keep_alive);
    co_return keep_alive && !error_;
  }

  bool may_stay_open() const {
    const Duration most = limits().max_connection_age;
    const bool too_old = most > Duration{} && Clock::real().now() - opened_ >= most;
    return !client_done_ && !refusal_ && !too_old && !router_.gateway().stopping();
  }

  Router::Decision decide(const RequestParser& parser) const {
    const RequestHead head = head_of(parser);
    if (refusal_) {
      const bool spared = refusal_->spares == Refusal::kSparesProbes
                              ? head.target == "/livez" || head.target == "/readyz"
                              : router_.is_public(head);
      if (!spared) return {.response = router_.refuse_unread(head, refusal_->error)};
    }
    CallerId caller = address_;
    if (!limits().caller_header.empty()) {
      const auto [first, last] = parser.get().equal_range(limits().caller_header);
      if (first != last) caller = caller_named(std::prev(last)->value());
    }
    return router_.decide(head, caller);
  }

  // Gives the parser what it can take, having read more if it needs that.
  awaitable<void> parse_some(RequestParser& parser) {
    while (!error_) {
      if (!parser.got_some()) skip_blank_lines();
      if (buffer_.size() > 0) {
        buffer_.consume(parser.put(buffer_.data(), error_));
        if (error_ != http::error::need_more) co_return;
      }
      if (buffer_.size() == kMostBufferBytes) {
        error_ = http::error::buffer_overflow;
        co_return;
      }
      if (buffer_.size() == buffer_.capacity()) buffer_.reserve(kMostBufferBytes);
      const asio::mutable_buffer room = buffer_.prepare(buffer_.capacity() - buffer_.size());
      const size_t count = co_await wire_.read_some({static_cast<char*>(room.data()), room.size()});
      buffer_.commit(count);
      if (error_ == asio::error::eof && parser.got_some()) error_ = http::error::partial_message;
    }
  }

  // Some clients end a body with a line break that they do not count (RFC 9112, section 2.2).
  void skip_blank_lines() {
    const std::string_view bytes(static_cast<const char*>(buffer_.data().data()), buffer_.size());
    buffer_.consume(std::min(bytes.find_first_not_of("\r\n"), bytes.size()));
  }

  // It holds what has come and not what was announced, so that a client cannot take up room for nothing.
  // Returns why there is no room for the rest, if so.
  awaitable<Status> read_body(RequestParser& parser, ByteBudget::Share& share) {
    const auto& request = parser.get();
    const auto announced = static_cast<int64_t>(parser.content_length().value_or(0));
    Status room = share.check(announced);
    if (!room.ok()) co_return room;
    wire_.renew_deadline();
    if (!parser.is_done() && request.version() >= 11 &&
        boost::beast::iequals(request[http::field::expect], "100-continue")) {
      co_await wire_.write("HTTP/1.1 100 Continue\r\n\r\n");
    }
    if (parser.chunked() || std::cmp_greater(announced, kMostBufferBytes)) buffer_.reserve(kMostBufferBytes);
    parser.eager(true);
    while (!error_ && room.ok() && !parser.is_done()) {
      const size_t before = request.body().size();
      co_await parse_some(parser);
      wire_.credit(request.body().size() - before);
      share.hold(std::ssize(request.body()));
      room = share.check(std::max(announced, std::ssize(request.body())));
    }
    co_return room;
  }

  // What to say of `error_`. Absent if the client has gone, or had asked nothing.
  std::optional<HttpError> reading_fault(const RequestParser& parser) const {
    const auto fault = [](int status, const std::string& message) {
      return HttpError(status, Code::kInvalidArgument, message);
    };
    if (error_ == asio::error::operation_aborted && parser.got_some()) {
      if (refusal_) return refusal_->error;
      return fault(408,
                   text("the request stalled for {} s, or fell that far behind {} bytes a second; send it "
                        "faster, raise --http-timeout or lower --min-transfer-rate",
                        to_seconds(options().timeout), options().min_transfer_rate));
    }
    if (error_ == http::error::body_limit) {
      return fault(413, text("the body has over {} bytes; split the call, or raise --max-body-bytes",
                             options().max_body_bytes));
    }
    if (error_ == http::error::header_limit) {
      return fault(431, text("the request's headers have over {} bytes", kMostHeadBytes));
    }
    if (error_.category() != make_error_code(http::error::bad_method).category()) return std::nullopt;
    return fault(400, text("the request is not plain HTTP/1.1: {}", error_.message()));
  }

  awaitable<void> run_on_worker(std::function<void()> work) const {
    const auto run = [](std::function<void()> own) -> awaitable<void> { co_return own(); };
    return asio::co_spawn(port_.workers, run(std::move(work)), asio::use_awaitable);
  }

  // Sends its events as they come, and cancels it if the client goes away first. If one could not be sent,
  // `error_` says why.
  awaitable<HttpResponse> run_exchange(Exchange& exchange, std::string body, const RequestParser& parser) {
    wire_.lift_deadline();
    bool ended = false;
    bool has_event = false;
    bool listening = false;
    const asio::any_io_executor strand = wire_.socket().get_executor();
    asio::steady_timer sleep(strand, kNoDeadline);
    const auto raiser = [&](bool& flag) {
      return [&, strand] {
        asio::post(strand, [&] {
          flag = true;
          if (listening) wire_.interrupt();
          sleep.cancel();
        });
      };
    };
    const auto start = [&] { exchange.start(std::move(body), raiser(ended), raiser(has_event)); };
    const bool large_body = body.size() > kLightBodyBytes;
    if (large_body) {
      co_await run_on_worker(start);
    } else {
      start();
    }

    // A byte would be of the next request, and says that the client is still there.
    std::array<char, 1> next{};
    bool has_next = false;
    boost::system::error_code unsent;
    while (!ended) {
      wire_.lift_deadline();
      if (!client_done_ && std::exchange(has_event, false)) {
        co_await pass_on_event(exchange, parser);
        unsent = error_;
        client_done_ = unsent.failed();
      } else if (!client_done_ && !has_next) {
        listening = true;
        co_await wire_.peek(next);
        listening = false;
        has_next = !error_;
        client_done_ = error_ && error_ != asio::error::operation_aborted;
      } else {
        if (client_done_) exchange.cancel();
        co_await sleep.async_wait(asio::redirect_error(asio::use_awaitable, error_));
      }
      error_.clear();
    }
    error_ = unsent;

    if (!large_body && exchange.inputs() <= kLightInputs && exchange.held_bytes() <= kLightResultBytes)
      co_return exchange.finish();
    HttpResponse response;
    const auto finish = [&] { response = exchange.finish(); };
    co_await run_on_worker(finish);
    co_return response;
  }

  // Nothing may leave `run_exchange` while the engine has the call.
  awaitable<void> pass_on_event(Exchange& exchange, const RequestParser& parser) {
    try {
      if (std::string event = exchange.take_event(); !event.empty())
        co_await send_event(std::move(event), parser, /*last=*/false);
    } catch (...) {
      error_ = asio::error::no_memory;
    }
  }

  // The head goes with the first, so that a call which fails before that has its own status.
  awaitable<void> send_event(std::string event, const RequestParser& parser, bool last) {
    const bool http_1_0 = parser.get().version() == 10;
    if (!http_1_0) event = text("{:x}\r\n{}\r\n{}", event.size(), event, last ? "0\r\n\r\n" : "");
    if (!streaming_) {
      streaming_ = !http_1_0 && parser.keep_alive() && may_stay_open();
      // The second keeps nginx from holding the events back.
      HttpResponse head{.content_type = kEventStream,
                        .headers = {{"Cache-Control", "no-store"}, {"X-Accel-Buffering", "no"}}};
      router_.add_cors_headers(head_of(parser), head);
      event.insert(0, head_text(head, http_1_0, *streaming_, /*in_parts=*/true));
    }
    wire_.renew_deadline();
    co_await wire_.write(event);
    wire_.renew_deadline();
  }

  awaitable<void> send(HttpResponse response, const RequestParser& parser, bool keep_alive) {
    std::string head = head_text(response, parser.get().version() == 10, keep_alive);
    std::string_view body = response.body;
    if (parser.get().method() == http::verb::head) body = {};
    if (body.size() <= kMostBufferBytes) head += std::exchange(body, {});  // One write, and one packet.
    wire_.renew_deadline();
    co_await wire_.write(head);
    if (!error_ && !body.empty()) co_await wire_.write(body);
    wire_.renew_deadline();
  }

  Wire& wire_;
  boost::system::error_code& error_;  // Of the last operation.
  const PortContext& port_;
  const Router& router_;
  const std::optional<Refusal> refusal_;
  const TimePoint opened_ = Clock::real().now();
  boost::beast::flat_buffer buffer_{kMostBufferBytes};
  bool client_done_ = false;  // Asio reports the end of a stream once, and a further read would wait.
  std::optional<bool>
      streaming_;  // Once a stream's head has gone: whether it said that the connection stays.
  CallerId address_ = 0;
};

}  // namespace

awaitable<void> serve_http1(Wire& wire, const PortContext& port, std::optional<Refusal> refusal) {
  Http1Connection connection(wire, port, std::move(refusal));
  co_await connection.run();
}

}  // namespace fuseline
