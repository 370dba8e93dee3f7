#include "server/http/http_server.h"

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/strand.hpp>
#include <thread>
#include <utility>
#include <vector>

#include "base/thread_pool.h"
#include "server/http/connection.h"
#include "server/log.h"

namespace fuseline {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;

// With two, one huge body does not hold up the health checks.
constexpr int kFewestHttpThreads = 2;
constexpr int kMostHttpThreads = 16;

void log_lost_connection(const std::exception_ptr& exception) try {
  if (exception) std::rethrow_exception(exception);
} catch (...) {
  write_log(LogLevel::kError, "an HTTP connection was dropped: " + current_status().message);
}

}  // namespace

class HttpServer::Core {
 public:
  Core(const HttpOptions& options, Gateway& gateway) : address_(options.address), router_(options, gateway) {
    listen();
    accept();
    const int threads = std::clamp(options.probes_only ? 0 : gateway.engine().threads(), kFewestHttpThreads,
                                   kMostHttpThreads);
    for (int i = 0; i < threads; ++i) {
      threads_.emplace_back([this](std::stop_token stop) {
        set_thread_name(router_.options().probes_only ? "metrics" : "http");
        const std::stop_callback on_stop(stop, [this] { io_.stop(); });
        io_.run();
      });
    }
  }

  // Connections that are left go with `io_`, and by then no call may have views of their requests.
  ~Core() {
    Gateway& gateway = router_.gateway();
    gateway.engine().drain();
    gateway.wait_for_calls(Clock::real().now() + std::chrono::milliseconds(500));
  }

  const ListenAddress& address() const { return address_; }

 private:
  void listen() try {
    const tcp::endpoint endpoint(asio::ip::make_address(address_.ip), address_.port);
    acceptor_.open(endpoint.protocol());
    acceptor_.set_option(tcp::acceptor::reuse_address(true));
    if (endpoint.address().is_v6()) acceptor_.set_option(asio::ip::v6_only(false));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    address_.port = acceptor_.local_endpoint().port();
  } catch (const boost::system::system_error& error) {
    // For its advice.
    check_can_listen(address_, router_.options().probes_only ? "--metrics-port" : "--http-port");
    fail(Code::kUnavailable, "cannot serve HTTP on {}: {}", address_.to_string(), error.code().message());
  }

  void accept() {
    const asio::any_io_executor strand = asio::make_strand(io_);
    acceptor_.async_accept(
        strand, [this, strand](const boost::system::error_code& error, tcp::socket socket) {
          if (error) return accept_later(error);
          refusing_ = false;
          asio::co_spawn(strand, serve_connection(std::move(socket), router_), log_lost_connection);
          accept();
        });
  }

  // Usually the process is out of file descriptors, and trying again at once would spin.
  void accept_later(const boost::system::error_code& error) {
    if (!std::exchange(refusing_, true)) {
      write_log(LogLevel::kWarning,
                text("new HTTP connections must wait: {}; see ulimit -n", error.message()));
    }
    pause_.expires_after(std::chrono::milliseconds(100));
    pause_.async_wait([this](const boost::system::error_code& /*error*/) { accept(); });
  }

  ListenAddress address_;
  Router router_;
  asio::io_context io_;
  tcp::acceptor acceptor_{io_};
  asio::steady_timer pause_{io_};
  bool refusing_ = false;
  std::vector<std::jthread> threads_;
};

HttpServer::HttpServer(const HttpOptions& options, Gateway& gateway)
    : core_(std::make_unique<Core>(options, gateway)) {}

HttpServer::~HttpServer() = default;

const ListenAddress& HttpServer::address() const { return core_->address(); }

}  // namespace fuseline
