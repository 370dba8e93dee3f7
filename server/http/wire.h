// A client's socket, with or without TLS, and the deadline that each wait on it is held to.
#pragma once

#include <boost/asio/awaitable.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <memory>
#include <span>
#include <string_view>

#include "base/clock.h"
#include "server/tls.h"

struct ssl_st;  // OpenSSL's SSL.

namespace fuseline {

// Use it on the socket's strand, for one operation at a time. Each leaves its outcome in `error`, which is
// `eof` once the client has closed, and `operation_aborted` past the deadline.
class Wire : public std::enable_shared_from_this<Wire> {
 public:
  template <typename Result>
  using Task = boost::asio::awaitable<Result>;

  struct Pace {
    Duration patience;           // The deadline is never further off than this.
    int64_t bytes_a_second = 1;  // What `credit` goes by.
  };

  // With all of its patience left.
  static std::shared_ptr<Wire> open(boost::asio::ip::tcp::socket socket, Pace pace);

  boost::asio::ip::tcp::socket& socket() { return socket_; }

  Task<size_t> read_some(std::span<char> bytes);
  Task<size_t> peek(std::span<char> bytes);
  Task<void> write(std::string_view bytes);  // With `credit` for what the client takes.
  // Before TLS has begun: waits until `count` bytes can be peeked at, or no more will come.
  Task<void> wait_for_bytes(size_t count);
  Task<void> begin_tls(const TlsIdentity& identity);
  // Says that nothing more will be sent, and discards what comes until the client agrees. Closing with bytes
  // unread would reset the connection, and a client that is still sending would lose the last reply.
  Task<void> linger();

  // Moving the deadline is a mere store: a watchdog looks at it when it next wakes.
  void renew_deadline() { deadline_ = Clock::real().now() + pace_.patience; }
  void lift_deadline() { deadline_ = kNoDeadline; }
  // Puts it off by the time that `bytes` may take.
  void credit(size_t bytes);
  // Brings it to now, which ends the operation under way.
  void interrupt();

  boost::system::error_code error;

 private:
  struct FreeSsl {
    void operator()(ssl_st* ssl) const;
  };
  enum class TlsStep : uint8_t { kHandshake, kRead, kPeek, kWrite };

  Wire(boost::asio::ip::tcp::socket socket, Pace pace);

  auto resume();
  bool timed_out() const { return Clock::real().now() >= deadline_; }
  void watch();
  Task<size_t> run_tls(TlsStep step, std::span<char> bytes);

  boost::asio::ip::tcp::socket socket_;
  const Pace pace_;
  boost::asio::steady_timer watchdog_;
  TimePoint deadline_ = kNoDeadline;
  std::unique_ptr<ssl_st, FreeSsl> ssl_;  // It reads and writes the socket itself.
};

}  // namespace fuseline
