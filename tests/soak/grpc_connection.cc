#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <algorithm>

#include "tests/soak/connections.h"

namespace fuseline::soak {
namespace {

Outcome outcome_of(grpc::StatusCode code) {
  switch (code) {
    case grpc::OK:
      return Outcome::kAnswered;
    case grpc::INVALID_ARGUMENT:
    case grpc::NOT_FOUND:
      return Outcome::kRefused;
    case grpc::RESOURCE_EXHAUSTED:
      return Outcome::kOverloaded;
    case grpc::CANCELLED:
    case grpc::DEADLINE_EXCEEDED:
      return Outcome::kAbandoned;
    default:
      return Outcome::kBroken;
  }
}

}  // namespace

void GrpcConnection::reconnect() {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // Or it would share another's connection.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  channel_ = grpc::CreateCustomChannel("ipv4:" + address_, grpc::InsecureChannelCredentials(), arguments);
}

// On the wire, a unary call is a stream of one message each way.
Ending GrpcConnection::call(const fuzz::ExampleCall& example, const Plan& plan) {
  const auto now = std::chrono::system_clock::now();
  grpc::ClientContext context;
  context.set_deadline(now + (plan.leaving == Leaving::kOnTime ? plan.patience : kLongestCall));
  grpc::CompletionQueue queue;
  const auto succeeds = [&] {
    void* tag = nullptr;
    bool ok = false;
    if (plan.leaving == Leaving::kAbruptly) {
      if (queue.AsyncNext(&tag, &ok, now + plan.patience) == grpc::CompletionQueue::GOT_EVENT) return ok;
      context.TryCancel();
    }
    return queue.Next(&tag, &ok) && ok;
  };

  const auto stream = grpc::GenericStub(channel_).PrepareCall(&context, example.path, &queue);
  stream->StartCall(this);
  const grpc::Slice bytes(example.body);
  bool open = succeeds();
  for (int left = plan.messages; open && left > 0; --left) {
    grpc::WriteOptions options;
    if (left == 1 && plan.leaving != Leaving::kWhileSending) options.set_last_message();
    stream->Write(grpc::ByteBuffer(&bytes, 1), options, this);
    open = succeeds();
  }
  if (plan.leaving == Leaving::kWhileSending) context.TryCancel();

  int replies = 0;
  for (grpc::ByteBuffer reply; stream->Read(&reply, this), succeeds();) ++replies;
  grpc::Status status;
  stream->Finish(&status, this);
  succeeds();

  const google::protobuf::MethodDescriptor& method = fuzz::grpc_method(example.path);
  const int expected = method.server_streaming() ? plan.messages : 1;
  // One request may have any number of replies.
  if (method.server_streaming() && !method.client_streaming()) replies = std::min(replies, 1);
  // gRPC may drop replies that came just before the client left.
  const bool lost = status.ok() && replies < expected && plan.leaving == Leaving::kNever;
  if (lost || replies > expected) return {Outcome::kBroken, text("{} replies, not {}", replies, expected)};
  return {outcome_of(status.error_code()), status.error_message()};
}

}  // namespace fuseline::soak
