// The load generator's side of a connection. Requests are serialised once, and replies under load are not
// parsed, since the generator may share the server's cores.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/generic/generic_stub.h>

#include <cstdint>
#include <string>
#include <vector>

namespace fuseline {

inline const std::string kHealthCheck = "/grpc.health.v1.Health/Check";

struct Payload {
  grpc::ByteBuffer bytes;  // Copies share the memory.
  int64_t inputs = 0;
  int64_t tokens = 0;
};

// Calls to send in turn.
struct Workload {
  std::string method;  // As "/package.Service/Method".
  std::string model;   // Empty for health checks.
  std::string description;
  std::vector<Payload> payloads;
};

grpc::ByteBuffer to_buffer(const std::string& bytes);

// One TCP connection, which the server counts as one caller.
class Connection {
 public:
  // Throws kUnavailable unless a server at `target` answers a health check.
  explicit Connection(std::string target);

  grpc::GenericStub& stub() { return stub_; }

  // These wait for the reply, and throw with the server's message.
  grpc::ByteBuffer call(const std::string& method, const grpc::ByteBuffer& request);
  void call(const std::string& method, const grpc::ByteBuffer& request, google::protobuf::Message& reply);

 private:
  std::string target_;
  grpc::GenericStub stub_;
};

}  // namespace fuseline
