#include "bench/serve_client.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <chrono>
#include <future>
#include <utility>

#include "base/status.h"

namespace fuseline {
namespace {

std::shared_ptr<grpc::Channel> open_channel(const std::string& target) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // Or all channels would share one connection.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // A retry would hide a failure, and costs on every call.
  arguments.SetInt(GRPC_ARG_ENABLE_CHANNELZ, 0);
  arguments.SetInt(GRPC_ARG_MINIMAL_STACK, 1);
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

}  // namespace

grpc::ByteBuffer to_buffer(const std::string& bytes) {
  const grpc::Slice slice(bytes);
  return {&slice, 1};
}

Connection::Connection(std::string target) : target_(std::move(target)), stub_(open_channel(target_)) {
  call(kHealthCheck, to_buffer(""));
}

grpc::ByteBuffer Connection::call(const std::string& method, const grpc::ByteBuffer& request) {
  grpc::ClientContext context;
  context.set_deadline(std::chrono::system_clock::now() +
                       std::chrono::seconds(method == kHealthCheck ? 20 : 600));
  grpc::ByteBuffer reply;
  const auto done = std::make_shared<std::promise<grpc::Status>>();
  std::future<grpc::Status> ended = done->get_future();
  stub_.UnaryCall(&context, method, {}, &request, &reply,
                  [done](grpc::Status status) { done->set_value(std::move(status)); });
  const grpc::Status status = ended.get();
  if (status.ok()) return reply;
  if (method == kHealthCheck) {
    fail(Code::kUnavailable, "no server answers at {} ({}); start `fuseline serve`, or give its --target",
         target_, status.error_message());
  }
  fail(Code::kInvalidArgument, "{} failed a call of {}: {}", target_, method.substr(method.rfind('/') + 1),
       status.error_message());
}

void Connection::call(const std::string& method, const grpc::ByteBuffer& request,
                      google::protobuf::Message& reply) {
  grpc::ByteBuffer bytes = call(method, request);
  grpc::ProtoBufferReader reader(&bytes);
  if (!reply.ParseFromZeroCopyStream(&reader)) {
    fail(Code::kDataLoss, "{} sent a reply to {} that cannot be parsed", target_, method);
  }
}

}  // namespace fuseline
