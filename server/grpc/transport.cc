#include "server/grpc/transport.h"

#include <chrono>
#include <string>

namespace fuseline::rpc {
namespace {

// Empty if there is none. It lasts as long as the call.
std::string_view metadata(const grpc::CallbackServerContext& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

class UnaryCall final : public grpc::ServerUnaryReactor, private Exchange {
 public:
  UnaryCall(const Endpoint& endpoint, grpc::CallbackServerContext& context, grpc::ByteBuffer& request,
            grpc::ByteBuffer& response)
      : Exchange(endpoint, origin_of(endpoint, context), request),
        endpoint_(endpoint),
        context_(context),
        response_(response),
        open_(endpoint.gateway.open_call()) {
    if (Status key = check_key(endpoint, context); key.ok()) {
      handle_ = start();
    } else {
      refuse(std::move(key));
    }
  }

  // gRPC calls neither of these before the method's handler has returned, so `handle_` is set.
  void OnCancel() override { handle_.cancel(); }
  void OnDone() override { delete this; }

 private:
  void on_end() override {
    record();
    if (status().ok()) {
      add_headers(outcome(), context_);
      response_ = outcome().bytes;
    }
    Finish(endpoint_.to_grpc(status()));
  }

  const Endpoint& endpoint_;
  grpc::CallbackServerContext& context_;
  grpc::ByteBuffer& response_;
  Gateway::OpenCall open_;
  CallHandle handle_;
};

}  // namespace

grpc::ServerUnaryReactor* begin_unary(const Endpoint& endpoint, grpc::CallbackServerContext& context,
                                      grpc::ByteBuffer& request, grpc::ByteBuffer& response) {
  return new UnaryCall(endpoint, context, request, response);
}

Origin origin_of(const Endpoint& endpoint, const grpc::CallbackServerContext& context) {
  const auto left = context.deadline() - std::chrono::system_clock::now();
  return {.caller = std::hash<std::string>()(context.peer()),
          .deadline = left > std::chrono::years(10) ? kNoDeadline : Clock::real().now() + left,
          .model = endpoint.service.protocol == Protocol::kTeiGrpc ? metadata(context, "x-model") : ""};
}

Status check_key(const Endpoint& endpoint, const grpc::CallbackServerContext& context) {
  // Looking at the metadata makes gRPC index all of it.
  if (!endpoint.route.needs_key || endpoint.gateway.options().api_key.empty()) return {};
  return endpoint.gateway.check_key(metadata(context, "authorization"));
}

void add_headers(const Answer& answer, grpc::CallbackServerContext& context) {
  for (const auto& [name, value] : answer.headers) context.AddInitialMetadata(std::string(name), value);
}

}  // namespace fuseline::rpc
