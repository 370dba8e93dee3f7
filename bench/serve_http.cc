#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <list>
#include <optional>
#include <thread>

#include "base/clock.h"
#include "base/thread_pool.h"
#include "bench/serve_client.h"

namespace fuseline::driver {
namespace {

namespace asio = boost::asio;
namespace wire = boost::beast::http;
using asio::ip::tcp;
using ErrorCode = boost::system::error_code;

constexpr size_t kReadBytes = size_t{64} << 10;  // The most that Beast asks for at once.
// Some servers close a connection after 5 idle seconds, and a call that crossed the close would fail.
constexpr std::chrono::seconds kLongestIdle(2);

void allow_many_sockets() {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);
}

// All but `start`, `cancel_all` and `connections` runs on its one thread.
class HttpClient final : public Client {
 public:
  explicit HttpClient(const Target& target)
      : Client(target), headers_(text("Host: {}\r\n", target.address())) {
    if (!target.api_key.empty()) headers_ += text("Authorization: Bearer {}\r\n", target.api_key);
    allow_many_sockets();
    find_endpoint();
    thread_ = std::thread([this] {
      set_thread_name("load");
      io_.run();
    });
  }

  ~HttpClient() override {
    work_.reset();
    thread_.join();
  }

  void start(const Payload& payload, std::vector<std::string>* replies, Done done) override {
    asio::dispatch(io_, [this, &payload, replies, done = std::move(done)]() mutable {
      const Place line = take_line();
      line->payload = &payload;
      line->replies = replies;
      line->done = std::move(done);
      line->socket.is_open() ? write(line) : open(line);
    });
  }

  void cancel_all() override {
    asio::dispatch(io_, [this] {
      for (Line& line : busy_) close(line);
    });
  }

  int connections() const override { return connections_; }

 private:
  // A connection, and its call if it is busy.
  struct Line {
    explicit Line(asio::io_context& io) : socket(io) { buffer.reserve(kReadBytes); }

    tcp::socket socket;
    boost::beast::flat_buffer buffer;
    std::string head;
    std::optional<wire::response_parser<wire::string_body>> parser;
    TimePoint idle_since;

    const Payload* payload = nullptr;
    std::vector<std::string>* replies = nullptr;
    Done done;
  };
  using Place = std::list<Line>::iterator;

  // The first of the host's addresses that takes a connection.
  void find_endpoint() {
    std::string host = target().host;
    if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
    ErrorCode error;
    for (const auto& entry : tcp::resolver(io_).resolve(host, target().port, error)) {
      endpoint_ = entry.endpoint();
      if (!tcp::socket(io_).connect(endpoint_, error)) return;
    }
    fail_to_connect(error.message());
  }

  Place take_line() {
    if (idle_.empty()) {
      idle_.emplace_front(io_);
      ++connections_;
    }
    busy_.splice(busy_.begin(), idle_, idle_.begin());
    if (Clock::real().now() - busy_.front().idle_since > kLongestIdle) close(busy_.front());
    return busy_.begin();
  }

  static void close(Line& line) {
    line.socket = tcp::socket(line.socket.get_executor());  // Unlike `close`, it has no error to report.
  }

  void open(Place line) {
    line->buffer.clear();
    line->socket.async_connect(endpoint_, [this, line](ErrorCode error) {
      if (error || line->socket.set_option(tcp::no_delay(true), error)) return end(line, error);
      write(line);
    });
  }

  void write(Place line) {
    const Payload& payload = *line->payload;
    const bool get = payload.messages.empty();
    const std::string_view body = get ? std::string_view() : payload.messages.front();
    line->head =
        text("{} {}{} HTTP/1.1\r\n{}{}\r\n", get ? "GET" : "POST", target().prefix, payload.method, headers_,
             get ? "" : text("Content-Type: application/json\r\nContent-Length: {}\r\n", body.size()));
    // After a failure too, since a server that will not take the body may have said why.
    asio::async_write(line->socket,
                      std::array{asio::buffer(std::string_view(line->head)), asio::buffer(body)},
                      [this, line](ErrorCode, size_t) { read(line); });
  }

  void read(Place line) {
    std::string body = line->parser ? std::move(line->parser->get().body()) : "";  // For its memory.
    body.clear();
    auto& parser = line->parser.emplace(std::piecewise_construct, std::forward_as_tuple(std::move(body)));
    parser.body_limit(UINT64_MAX);
    wire::async_read(line->socket, line->buffer, parser,
                     [this, line](ErrorCode error, size_t) { end(line, error); });
  }

  void end(Place line, ErrorCode error) {
    Status status;
    if (error) {
      status = {Code::kUnavailable, error.message()};
    } else if (const auto& reply = line->parser.value().get(); reply.result_int() != 200) {
      status = {reply.result_int() == 429 ? Code::kResourceExhausted : Code::kUnavailable,
                text("HTTP status {} {}", reply.result_int(), reply.body())};
    } else if (line->replies != nullptr) {
      line->replies->push_back(reply.body());
    }
    if (error || !line->parser.value().keep_alive()) close(*line);

    const Done done = std::move(line->done);
    line->idle_since = Clock::real().now();
    idle_.splice(idle_.begin(), busy_, line);
    done(status);
  }

  std::string headers_;  // Those of every request.
  asio::io_context io_{1};
  asio::executor_work_guard<asio::io_context::executor_type> work_{io_.get_executor()};
  tcp::endpoint endpoint_;
  std::list<Line> busy_;
  std::list<Line> idle_;  // The last used comes first.
  std::atomic<int> connections_ = 0;
  std::thread thread_;
};

}  // namespace

std::unique_ptr<Client> connect_http(const Target& target) { return std::make_unique<HttpClient>(target); }

}  // namespace fuseline::driver
