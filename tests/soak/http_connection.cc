// On a bare socket, since no HTTP library sends half of a request.
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/ascii.h"
#include "tests/soak/connections.h"

namespace fuseline::soak {
namespace {

void check_call(bool succeeded, const char* name) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), name);
}

Outcome outcome_of_http(int status) {
  if (status == 200) return Outcome::kAnswered;
  if (status == 429) return Outcome::kOverloaded;
  return status == 400 || status == 404 || status == 422 ? Outcome::kRefused : Outcome::kBroken;
}

}  // namespace

Ending HttpConnection::call(const fuzz::ExampleCall& example, const Plan& plan) {
  if (socket_ < 0) open();
  std::string request = text("{} {} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{}",
                             example.verb, example.path, example.body.size(), example.body);
  if (plan.leaving == Leaving::kWhileSending) request.resize(request.size() * 3 / 4);
  check_call(send(socket_, request.data(), request.size(), MSG_NOSIGNAL) == std::ssize(request), "send");

  if (plan.leaving == Leaving::kWhileSending ||
      (plan.leaving != Leaving::kNever && !readable_within(plan.patience))) {
    hang_up(plan.leaving == Leaving::kAbruptly);
    return {Outcome::kAbandoned};
  }
  const std::string response = receive_response();
  if (ascii_lower(response).find("\r\nconnection: close\r\n") != std::string::npos) hang_up();
  return {outcome_of_http(std::stoi(response.substr(response.find(' ')))), response};
}

void HttpConnection::open() {
  socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port_), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  check_call(connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0, "connect");
}

void HttpConnection::hang_up(bool abruptly) {
  if (socket_ < 0) return;
  const linger reset{.l_onoff = 1, .l_linger = 0};
  if (abruptly) setsockopt(socket_, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
  close(std::exchange(socket_, -1));
}

bool HttpConnection::readable_within(Duration time) const {
  pollfd watched{.fd = socket_, .events = POLLIN};
  const timespec timeout{.tv_sec = time.count() / 1'000'000'000, .tv_nsec = time.count() % 1'000'000'000};
  return ppoll(&watched, 1, &timeout, nullptr) > 0;
}

void HttpConnection::receive_more(std::string& response) const {
  char buffer[1 << 14];
  const ssize_t size = readable_within(kLongestCall) ? recv(socket_, buffer, sizeof buffer, 0) : 0;
  if (size <= 0) fail(Code::kUnavailable, "an HTTP call got no answer but \"{}\"", response);
  response.append(buffer, size);
}

std::string HttpConnection::receive_response() const {
  constexpr std::string_view kLength = "\r\ncontent-length:";
  std::string response;
  while (response.find("\r\n\r\n") == std::string::npos) receive_more(response);
  const std::string head = ascii_lower(response.substr(0, response.find("\r\n\r\n") + 4));
  if (head.find(kLength) == std::string::npos) {
    while (!response.ends_with("\r\n0\r\n\r\n")) receive_more(response);  // The last chunk.
    return response;
  }
  const size_t size = head.size() + std::stoul(head.substr(head.find(kLength) + kLength.size()));
  while (response.size() < size) receive_more(response);
  if (response.size() > size) fail(Code::kInternal, "an HTTP call got more than its answer: {}", response);
  return response;
}

}  // namespace fuseline::soak
