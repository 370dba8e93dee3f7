// The load generator's side of gRPC and HTTP. Requests are serialised once, and replies under load are not
// parsed, since the generator may share the server's cores.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "bench/serve.h"

namespace fuseline::driver {

inline const std::string kHealthCheck = "/grpc.health.v1.Health/Check";

struct Target {
  bool http = false;
  std::string host;  // An IPv6 address is in brackets.
  std::string port;
  std::string prefix;  // Goes before the path of each HTTP call.
  std::string api_key;
  bool tls = false;
  std::string authorities;  // In PEM, as are the next two. Empty for the system's.
  std::string certificate;  // Empty for none.
  std::string private_key;
  std::string model;  // For x-model, the metadata by which Fuseline routes TEI's gRPC calls.

  std::string address() const { return host + ':' + port; }
};

// Throws kInvalidArgument, naming --target.
Target parse_target(const ServeBenchOptions& options);

struct Payload {
  std::string method;  // "/package.Service/Method", or an HTTP path.
  // Usually one. With several the call is a gRPC stream, and with none an HTTP GET.
  std::vector<std::string> messages;
  int64_t inputs = 0;
  int64_t tokens = 0;
};

// Makes calls, and takes their replies on threads of its own. Destroy it only when no call is open.
class Client {
 public:
  // A full queue is kResourceExhausted, and any other failure kUnavailable.
  using Done = std::function<void(const Status&)>;

  explicit Client(Target target) : target_(std::move(target)) {}
  virtual ~Client() = default;

  // From any thread, `done` included. The payload must outlive the client's use of it, as must `replies`,
  // which gets the reply's messages unless it is null.
  virtual void start(const Payload& payload, std::vector<std::string>* replies, Done done) = 0;
  virtual void cancel_all() = 0;
  // The most that were open at once.
  virtual int connections() const = 0;

  // Waits for the replies, of which there is at least one. Throws with the server's message.
  std::vector<std::string> call(const Payload& payload);

  // The same for one protobuf message each way.
  template <typename Reply, typename Request>
  Reply ask(const std::string& method, const Request& request) {
    Reply reply;
    if (!reply.ParseFromString(call({method, {request.SerializeAsString()}}).front())) {
      fail(Code::kDataLoss, "{} sent a reply to {} that cannot be parsed", target_.address(), method);
    }
    return reply;
  }

  const Target& target() const { return target_; }

 protected:
  [[noreturn]] void fail_to_connect(std::string_view reason) const;

 private:
  Target target_;
};

// Each throws kUnavailable unless a server answers. A gRPC client is one connection, which the server counts
// as one caller; an HTTP client keeps a connection alive for each of its calls in flight.
std::unique_ptr<Client> connect_grpc(const Target& target);
std::unique_ptr<Client> connect_http(const Target& target);

inline std::unique_ptr<Client> connect(const Target& target) {
  return target.http ? connect_http(target) : connect_grpc(target);
}

}  // namespace fuseline::driver
