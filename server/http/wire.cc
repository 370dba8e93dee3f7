#include "server/http/wire.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>

#include <algorithm>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <utility>
#include <vector>

#include "base/status.h"
#include "server/log.h"

namespace fuseline {

namespace asio = boost::asio;
using asio::ip::tcp;

void Wire::FreeSsl::operator()(SSL* ssl) const { SSL_free(ssl); }

Wire::Wire(tcp::socket socket, Pace pace)
    : socket_(std::move(socket)), pace_(pace), watchdog_(socket_.get_executor()) {}

std::shared_ptr<Wire> Wire::open(tcp::socket socket, Pace pace) {
  std::shared_ptr<Wire> wire(new Wire(std::move(socket), pace));
  wire->socket_.set_option(tcp::no_delay(true), wire->error);
  wire->socket_.native_non_blocking(true, wire->error);
  wire->renew_deadline();
  wire->watch();
  return wire;
}

// Resumes the coroutine, with the outcome in `error`.
auto Wire::resume() { return asio::redirect_error(asio::use_awaitable, error); }

void Wire::credit(size_t bytes) {
  const std::chrono::duration<double> earned(static_cast<double>(bytes) /
                                             static_cast<double>(pace_.bytes_a_second));
  deadline_ = std::min(deadline_ + std::chrono::duration_cast<Duration>(earned),
                       Clock::real().now() + pace_.patience);
}

void Wire::interrupt() {
  deadline_ = Clock::real().now();
  boost::system::error_code ignored;
  socket_.cancel(ignored);
}

// Past the deadline it cancels again and again, as it may have struck between two operations.
void Wire::watch() {
  const TimePoint now = Clock::real().now();
  watchdog_.expires_at(std::clamp(deadline_, now + pace_.patience / 16, now + pace_.patience));
  watchdog_.async_wait([weak = weak_from_this()](boost::system::error_code ignored) {
    const auto self = weak.lock();
    if (!self) return;
    if (self->timed_out()) self->socket_.cancel(ignored);
    self->watch();
  });
}

Wire::Task<size_t> Wire::read_some(std::span<char> bytes) {
  if (ssl_) return run_tls(TlsStep::kRead, bytes);
  return socket_.async_receive(asio::mutable_buffer(bytes.data(), bytes.size()), 0, resume());
}

Wire::Task<size_t> Wire::peek(std::span<char> bytes) {
  if (ssl_) return run_tls(TlsStep::kPeek, bytes);
  return socket_.async_receive(asio::mutable_buffer(bytes.data(), bytes.size()), tcp::socket::message_peek,
                               resume());
}

Wire::Task<void> Wire::write(std::string_view bytes) {
  error.clear();
  while (!error && !bytes.empty()) {
    Task<size_t> some = ssl_
                            ? run_tls(TlsStep::kWrite, {const_cast<char*>(bytes.data()), bytes.size()})
                            : socket_.async_send(asio::const_buffer(bytes.data(), bytes.size()), 0, resume());
    const size_t count = co_await std::move(some);
    bytes.remove_prefix(count);
    credit(count);
  }
}

Wire::Task<void> Wire::wait_for_bytes(size_t count) {
  boost::system::error_code ignored;
  socket_.set_option(tcp::socket::receive_low_watermark(static_cast<int>(count)), ignored);
  // The wait may end on a late event for bytes that were seen already.
  pollfd readable{.fd = socket_.native_handle(), .events = POLLIN};
  error.clear();
  while (!error && poll(&readable, 1, 0) == 0) co_await socket_.async_wait(tcp::socket::wait_read, resume());
  socket_.set_option(tcp::socket::receive_low_watermark(1), ignored);
}

Wire::Task<void> Wire::begin_tls(const TlsIdentity& identity) {
  ssl_.reset(SSL_new(identity.context.get()));
  if (!ssl_ || SSL_set_fd(ssl_.get(), socket_.native_handle()) != 1) throw std::bad_alloc();
  co_await run_tls(TlsStep::kHandshake, {});
}

Wire::Task<size_t> Wire::run_tls(TlsStep step, std::span<char> bytes) {
  error.clear();
  while (!error) {
    SSL* ssl = ssl_.get();
    size_t count = 0;
    ERR_clear_error();  // Its list is the thread's, and the coroutine may have moved to another.
    const int result = step == TlsStep::kHandshake ? SSL_accept(ssl)
                       : step == TlsStep::kRead    ? SSL_read_ex(ssl, bytes.data(), bytes.size(), &count)
                       : step == TlsStep::kPeek    ? SSL_peek_ex(ssl, bytes.data(), bytes.size(), &count)
                                                   : SSL_write_ex(ssl, bytes.data(), bytes.size(), &count);
    const int cause = SSL_get_error(ssl, result);
    if (cause == SSL_ERROR_NONE) co_return count;
    if (cause != SSL_ERROR_WANT_READ && cause != SSL_ERROR_WANT_WRITE) {
      if (const char* reason = ERR_reason_error_string(ERR_peek_error()); reason != nullptr) {
        write_log(LogLevel::kDebug, text("an HTTP client's TLS failed: {}", reason));
      }
      if (cause == SSL_ERROR_ZERO_RETURN) {
        error = asio::error::eof;
      } else {
        error = asio::error::connection_aborted;
        SSL_set_quiet_shutdown(ssl, 1);
      }
    } else if (timed_out()) {
      error = asio::error::operation_aborted;
    } else {
      const auto ready = cause == SSL_ERROR_WANT_READ ? tcp::socket::wait_read : tcp::socket::wait_write;
      co_await socket_.async_wait(ready, resume());
    }
  }
  co_return 0;
}

Wire::Task<void> Wire::linger() {
  if (ssl_) SSL_shutdown(ssl_.get());
  ssl_.reset();
  socket_.shutdown(tcp::socket::shutdown_send, error);
  std::vector<char> discarded(64 << 10);
  while (!error && !timed_out()) co_await read_some(discarded);
}

}  // namespace fuseline
