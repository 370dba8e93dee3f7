// One request's way from its bytes to its answer, whether it came alone or in a stream. A protocol's adapter
// is a `Service`: a table of handlers, which see an `Exchange` and a parsed message, and nothing of the
// transport.
#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "server/gateway.h"

namespace fuseline::rpc {

class Exchange;

using Message = google::protobuf::Message;

// A response, ready to send.
struct Answer {
  // Implicit, so that a handler can return its response. Throws kInvalidArgument for a message that Protobuf
  // cannot hold.
  Answer(const Message& message);
  Answer() = default;

  void parse_into(Message& message) const;

  grpc::ByteBuffer bytes;
  std::vector<std::pair<std::string_view, std::string>> headers;  // Sent only with a call's single response.
};

// Makes one response out of a whole stream.
class Collector {
 public:
  virtual ~Collector() = default;

  // Each request that succeeded, in order. Throwing fails the stream.
  virtual void add(const Exchange& exchange) = 0;
  virtual Answer conclude() = 0;
};

// How one method is served.
struct Route {
  std::string_view name;
  // Ends the exchange with `Exchange::answer` or `Exchange::run`, or throws. After a refusal that a stream
  // waits out, it is called again.
  std::function<CallHandle(Exchange&, const Message&)> handler;
  std::optional<Method> counted_as;  // Absent for a method that only describes the server.
  bool needs_key = true;
  bool needs_models = true;  // It is refused while they load.
  // With this, a stream sends a request's failure as a response, and goes on. Its own failures still end it.
  Answer (*report_failure)(const Message& request, const Status& failure) = nullptr;
  std::unique_ptr<Collector> (*collect)() = nullptr;  // For a stream that has one response.
};

// The standard meaning of a code.
grpc::StatusCode grpc_code(Code code);

struct Service {
  const google::protobuf::ServiceDescriptor* descriptor = nullptr;
  Protocol protocol = Protocol::kNativeGrpc;
  std::vector<Route> routes;  // One for each method. Which of them stream, the descriptor says.
  // Health checks say that it serves while the server is ready and has such a model.
  std::function<bool(const ModelInfo&)> fits = [](const ModelInfo&) { return true; };
  grpc::StatusCode (*code)(Code) = grpc_code;
};

// A route, with what the server has found for it.
struct Endpoint {
  Gateway& gateway;
  const Service& service;
  const Route& route;
  const Message& request_type;
  int64_t max_message_bytes = INT32_MAX;

  grpc::Status to_grpc(const Status& status) const;
};

// What all requests of one gRPC call have in common.
struct Origin {
  CallerId caller = 0;
  TimePoint deadline = kNoDeadline;
  std::string_view model;  // The `x-model` metadata of a TEI call.
};

class Exchange {
 public:
  template <typename Options, typename ReplyType>
  using Entry = CallHandle (Engine::*)(Request, const Options&, Callback<ReplyType>);

  // Takes `bytes`, so that a waiting request does not hold its images twice.
  Exchange(const Endpoint& endpoint, const Origin& origin, grpc::ByteBuffer& bytes);
  virtual ~Exchange() = default;

  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  // For a handler.

  const Gateway& gateway() const { return endpoint_.gateway; }
  const Origin& origin() const { return origin_; }
  // Says in whose books a failure goes, where the route cannot.
  void count_as(Method method, const ModelInfo& model);

  CallHandle answer(Answer answer);

  // Calls the engine. For a success, `respond(reply)` makes the answer, and may throw. It lives until then,
  // so it can own what `request` has views of, as the message does.
  template <typename Options, typename ReplyType, typename Respond>
  CallHandle run(Entry<Options, ReplyType> entry, Request request, const Options& options, Respond respond) {
    prepare(request);
    auto done = [this, respond = std::move(respond)](ReplyType&& reply) {
      try {
        if (reply.status.ok()) answer_ = respond(std::as_const(reply));
      } catch (...) {
        reply.status = current_status();
      }
      end(std::move(reply));
    };
    return (endpoint_.gateway.engine().*entry)(std::move(request), options, std::move(done));
  }

  // For a method that answers one request many times. Before the last answer, the transport sends whatever
  // `next` gives after an `on_piece`. It asks on any thread, but only when the client has taken the last
  // piece.
  void stream_from(std::function<std::optional<Answer>()> next) { next_piece_ = std::move(next); }
  // Only while the engine has the call.
  virtual void on_piece() {}

  // For a transport.

  // Parses the request and calls its handler. `on_end` then runs once: on any thread, perhaps inside this.
  CallHandle start();
  // Ends it without starting it.
  void refuse(Status reason);

  std::optional<Answer> take_piece() const { return next_piece_(); }

  // These need it to have ended.
  const Message& request() const { return *request_; }
  const Status& status() const { return reply_.status; }
  const ModelInfo* model() const { return reply_.model; }  // Null if it got no further.
  const Answer& outcome() const { return answer_; }
  // Puts it in the metrics and the log.
  void record() const;

 protected:
  // The exchange may be destroyed from then on.
  virtual void on_end() = 0;

 private:
  void parse();
  void prepare(Request& request);
  void end(Reply&& reply);

  const Endpoint& endpoint_;
  const Origin origin_;
  std::optional<grpc::ByteBuffer> unparsed_;
  const std::unique_ptr<Message> request_;
  std::optional<Method> method_;
  size_t inputs_ = 0;
  std::function<std::optional<Answer>()> next_piece_;
  Reply reply_;
  Answer answer_;
};

// A route whose handler calls the engine.
template <typename RequestType>
Route task(std::string_view name, Method method, CallHandle (*handler)(Exchange&, const RequestType&)) {
  return {.name = name,
          .handler =
              [handler](Exchange& exchange, const Message& request) {
                return handler(exchange, google::protobuf::DynamicCastMessage<RequestType>(request));
              },
          .counted_as = method};
}

// A route that is answered at once.
template <typename RequestType, typename ResponseType>
Route query(std::string_view name, ResponseType (*describe)(const Exchange&, const RequestType&)) {
  return {.name = name, .handler = [describe](Exchange& exchange, const Message& request) {
            return exchange.answer(
                describe(exchange, google::protobuf::DynamicCastMessage<RequestType>(request)));
          }};
}

// The service that stands beside `Sibling` in its .proto file.
template <typename Sibling>
const google::protobuf::ServiceDescriptor* service_beside(std::string_view name) {
  return Sibling::descriptor()->file()->FindServiceByName(name);
}

}  // namespace fuseline::rpc
