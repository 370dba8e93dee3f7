#include "server/grpc/exchange.h"

#include <grpcpp/support/proto_buffer_reader.h>

#include <algorithm>

#include "server/escape.h"
#include "server/wire_checks.h"

namespace fuseline::rpc {
namespace {

bool parse_bytes(grpc::ByteBuffer& bytes, Message& message) {
  grpc::ProtoBufferReader reader(&bytes);
  return reader.status().ok() && message.ParseFromZeroCopyStream(&reader);
}

}  // namespace

Answer::Answer(const Message& message) {
  const size_t size = message.ByteSizeLong();
  check_reply_size(size);
  const grpc::Slice slice(size);
  if (message.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin())) != slice.end()) {
    fail(Code::kInternal, "the reply could not be serialised");
  }
  grpc::ByteBuffer(&slice, 1).Swap(&bytes);
}

void Answer::parse_into(Message& message) const {
  grpc::ByteBuffer shared = bytes;
  if (!parse_bytes(shared, message)) fail(Code::kInternal, "a reply could not be read back");
}

grpc::StatusCode grpc_code(Code code) {
  switch (code) {
    case Code::kOk:
      return grpc::OK;
    case Code::kInvalidArgument:
      return grpc::INVALID_ARGUMENT;
    case Code::kNotFound:
      return grpc::NOT_FOUND;
    case Code::kUnsupported:
      return grpc::UNIMPLEMENTED;
    case Code::kDataLoss:
      return grpc::DATA_LOSS;
    case Code::kPermissionDenied:  // Only a wrong key gives this to a call.
      return grpc::UNAUTHENTICATED;
    case Code::kResourceExhausted:
      return grpc::RESOURCE_EXHAUSTED;
    case Code::kDeadlineExceeded:
      return grpc::DEADLINE_EXCEEDED;
    case Code::kCancelled:
      return grpc::CANCELLED;
    case Code::kUnavailable:
      return grpc::UNAVAILABLE;
    case Code::kInternal:
      break;
  }
  return grpc::INTERNAL;
}

// The message may quote the caller. It travels in a header, at up to three bytes a byte, and clients drop a
// reply whose headers pass 8 KiB.
grpc::Status Endpoint::to_grpc(const Status& status) const {
  if (status.ok()) return {};
  return {service.code(status.code), abridged(status.message, 2000)};
}

Exchange::Exchange(const Endpoint& endpoint, const Origin& origin, grpc::ByteBuffer& bytes)
    : endpoint_(endpoint),
      origin_(origin),
      request_(endpoint.request_type.New()),
      method_(endpoint.route.counted_as) {
  unparsed_.emplace().Swap(&bytes);
}

void Exchange::count_as(Method method, const ModelInfo& model) {
  method_ = method;
  reply_.model = &model;
}

CallHandle Exchange::answer(Answer answer) {
  answer_ = std::move(answer);
  end({});
  return {};
}

CallHandle Exchange::start() {
  try {
    if (endpoint_.route.needs_models) gateway().require_models();
    if (unparsed_) parse();
    return endpoint_.route.handler(*this, *request_);
  } catch (...) {
    refuse(current_status());
    return {};
  }
}

void Exchange::refuse(Status reason) { end({.status = std::move(reason), .model = reply_.model}); }

void Exchange::record() const {
  if (method_) endpoint_.gateway.record(endpoint_.service.protocol, *method_, reply_, inputs_);
}

void Exchange::parse() {
  grpc::ByteBuffer bytes;
  bytes.Swap(&*unparsed_);
  unparsed_.reset();
  const google::protobuf::Descriptor& type = *request_->GetDescriptor();
  if (constexpr size_t kCheapToParse = 256 << 10; bytes.Length() > kCheapToParse) {
    grpc::ProtoBufferReader reader(&bytes);
    if (reader.status().ok()) {
      check_parsed_size(type, reader,
                        {.inputs = gateway().largest_queue(), .bytes = endpoint_.max_message_bytes});
    }
  }
  if (parse_bytes(bytes, *request_)) return;

  request_->Clear();
  grpc::Slice whole;
  if (!bytes.DumpToSingleSlice(&whole).ok()) fail(Code::kInvalidArgument, "the call has no request");
  const Status why = explain_bad_message(type, {reinterpret_cast<const char*>(whole.begin()), whole.size()});
  throw Error(why.code, why.message);
}

void Exchange::prepare(Request& request) {
  inputs_ = request.inputs.size();
  request.caller = origin_.caller;
  request.deadline = std::min(request.deadline, origin_.deadline);
}

void Exchange::end(Reply&& reply) {
  reply_ = std::move(reply);
  // gRPC reports a passed deadline as a cancellation.
  if (reply_.status.code == Code::kCancelled && Clock::real().now() >= origin_.deadline) {
    reply_.status.code = Code::kDeadlineExceeded;
  }
  on_end();
}

}  // namespace fuseline::rpc
