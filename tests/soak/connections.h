// Clients that make one call at a time, and can walk away from it at any point.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "tests/fuzz/example_calls.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace fuseline::soak {

// Only a hang comes near it.
inline constexpr std::chrono::seconds kLongestCall{120};

enum class Leaving : uint8_t {
  kNever,
  kWhileSending,
  kAbruptly,  // After `patience`: gRPC cancels, and HTTP resets its connection.
  kOnTime,    // After `patience`: gRPC has it as its deadline, and HTTP closes its connection.
};

struct Plan {
  int messages = 1;  // Copies of the request, in a stream.
  Leaving leaving = Leaving::kNever;
  Duration patience{};
};

enum class Outcome : uint8_t { kAnswered, kRefused, kOverloaded, kAbandoned, kBroken };

inline std::string_view outcome_name(Outcome outcome) {
  return std::array{"answered", "refused", "overloaded", "abandoned", "broken"}[static_cast<size_t>(outcome)];
}

struct Ending {
  Outcome outcome = Outcome::kBroken;
  std::string detail;
};

class GrpcConnection {
 public:
  explicit GrpcConnection(std::string address) : address_(std::move(address)) { reconnect(); }

  void reconnect();
  // `example` has its message's bytes as its body.
  Ending call(const fuzz::ExampleCall& example, const Plan& plan);

 private:
  std::string address_;
  std::shared_ptr<grpc::Channel> channel_;
};

// To a port of 127.0.0.1.
class HttpConnection {
 public:
  explicit HttpConnection(const std::string& address)
      : port_(std::stoi(address.substr(address.find(':') + 1))) {}
  ~HttpConnection() { hang_up(); }

  HttpConnection(const HttpConnection&) = delete;
  HttpConnection& operator=(const HttpConnection&) = delete;

  Ending call(const fuzz::ExampleCall& example, const Plan& plan);

 private:
  void open();
  void hang_up(bool abruptly = false);
  bool readable_within(Duration time) const;
  void receive_more(std::string& response) const;
  std::string receive_response() const;

  int port_;
  int socket_ = -1;
};

}  // namespace fuseline::soak
