#include "server/http/http_server.h"

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/executor_work_guard.hpp>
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

constexpr int kFewestHttpThreads = 2;
constexpr int kMostHttpThreads = 16;
constexpr int kMostProbeConnections = 64;  // Further ones are still answered, but not kept alive.

int thread_count(const HttpOptions& options, const Engine& engine) {
  if (options.grpc_only) return 1;
  return std::clamp(options.probes_only ? 0 : engine.threads(), kFewestHttpThreads, kMostHttpThreads);
}

std::string port_name(const HttpOptions& options) {
  return options.grpc_only ? "grpc" : options.probes_only ? "metrics" : "http";
}

void log_lost_connection(const std::exception_ptr& exception) try {
  if (exception) std::rethrow_exception(exception);
} catch (...) {
  write_log(LogLevel::kError, "an HTTP connection was dropped: " + current_status().message);
}

}  // namespace

class HttpServer::Core {
 public:
  Core(const HttpOptions& options, Gateway& gateway)
      : address_(options.address),
        router_(options, gateway),
        connections_(options.connections ? options.connections
                                         : std::make_shared<ConnectionCount>(kMostProbeConnections)),
        budget_(gateway.options().limits.max_buffered_bytes) {
    listen();
    accept();
    for (int i = 0; i < thread_count(options, gateway.engine()); ++i) {
      run(io_, port_name(options));
      if (!options.grpc_only && !options.probes_only) run(workers_, "http-worker");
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
  void run(asio::io_context& context, const std::string& name) {
    threads_.emplace_back([&context, name](const std::stop_token& stop) {
      set_thread_name(name);
      const std::stop_callback on_stop(stop, [&] { context.stop(); });
      const auto busy = asio::make_work_guard(context);
      context.run();
    });
  }

  void listen() try {
    tcp::endpoint endpoint(asio::ip::make_address(address_.ip), address_.port);
    if (router_.options().grpc_only && endpoint.address().is_unspecified()) {
      // As gRPC's own listeners do, it takes all interfaces to include IPv6, where the system has that.
      boost::system::error_code absent;
      acceptor_.open(tcp::v6(), absent);
      if (!absent) endpoint = {tcp::v6(), endpoint.port()};
    }
    if (!acceptor_.is_open()) acceptor_.open(endpoint.protocol());
    acceptor_.set_option(tcp::acceptor::reuse_address(true));
    if (endpoint.address().is_v6()) acceptor_.set_option(asio::ip::v6_only(false));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    address_.port = acceptor_.local_endpoint().port();
  } catch (const boost::system::system_error& error) {
    check_can_listen(address_, text("--{}-port", port_name(router_.options())));  // For its advice.
    fail(Code::kUnavailable, "cannot listen on {}: {}", address_.to_string(), error.code().message());
  }

  void accept() {
    const asio::any_io_executor strand = asio::make_strand(io_);
    acceptor_.async_accept(
        strand, [this, strand](const boost::system::error_code& error, tcp::socket socket) {
          if (error) return accept_later(error);
          refusing_ = false;
          if (ConnectionCount::Place place = connections_->enter()) {
            asio::co_spawn(strand, serve_connection(std::move(socket), std::move(place), port_),
                           log_lost_connection);
          }
          accept();
        });
  }

  // Usually the process is out of file descriptors, and trying again at once would spin.
  void accept_later(const boost::system::error_code& error) {
    if (!std::exchange(refusing_, true)) {
      write_log(LogLevel::kWarning, text("new connections must wait: {}; see ulimit -n", error.message()));
    }
    pause_.expires_after(std::chrono::milliseconds(100));
    pause_.async_wait([this](const boost::system::error_code& /*error*/) { accept(); });
  }

  ListenAddress address_;
  Router router_;
  std::shared_ptr<ConnectionCount> connections_;
  ByteBudget budget_;
  asio::io_context io_;
  asio::io_context workers_;
  const PortContext port_{router_, *connections_, budget_, workers_.get_executor()};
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
