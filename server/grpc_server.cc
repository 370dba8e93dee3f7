#include "server/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <string>
#include <thread>
#include <utility>

#include "fuseline/v1/inference.grpc.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "server/escape.h"
#include "server/log.h"
#include "server/native_messages.h"
#include "server/wire_checks.h"

namespace fuseline {
namespace {

using std::chrono::milliseconds;
using std::chrono::system_clock;

grpc::StatusCode to_grpc(Code code) {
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
    case Code::kPermissionDenied:
      return grpc::PERMISSION_DENIED;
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
grpc::Status to_grpc(const Status& status) { return {to_grpc(status.code), abridged(status.message, 2000)}; }

TimePoint deadline_of(const grpc::CallbackServerContext& context) {
  const auto left = context.deadline() - system_clock::now();
  return left > std::chrono::years(10) ? kNoDeadline : Clock::real().now() + left;
}

// Leaves `bytes` empty, so that a waiting call does not hold its images twice.
void parse(grpc::ByteBuffer& bytes, google::protobuf::Message& message, const Engine& engine) {
  grpc::ByteBuffer taken;
  taken.Swap(&bytes);
  if (constexpr size_t kCheapToParse = 256 << 10; taken.Length() > kCheapToParse) {
    grpc::ProtoBufferReader reader(&taken);
    if (reader.status().ok()) check_input_count(reader, engine.models());
  }
  {
    grpc::ProtoBufferReader reader(&taken);
    if (reader.status().ok() && message.ParseFromZeroCopyStream(&reader)) return;
  }
  grpc::Slice whole;
  if (!taken.DumpToSingleSlice(&whole).ok()) fail(Code::kInvalidArgument, "the call has no request");
  const Status why = explain_bad_message(*message.GetDescriptor(),
                                         {reinterpret_cast<const char*>(whole.begin()), whole.size()});
  throw Error(why.code, why.message);
}

// What all calls share.
struct Shared {
  Engine& engine;
  Metrics& metrics;
  std::atomic<bool> draining = false;
  std::atomic<int64_t> open_calls = 0;  // Of those that began before `draining`.
};

// One unary call, from its bytes to its reply. gRPC says through `OnDone` when it may be deleted.
template <typename Message, typename Options, typename ReplyType>
class UnaryCall final : public grpc::ServerUnaryReactor {
 public:
  using Entry = CallHandle (Engine::*)(Request, const Options&, Callback<ReplyType>);

  UnaryCall(Shared& shared, Method method, grpc::ByteBuffer& response)
      : shared_(shared), method_(method), response_(response), counted_(!shared.draining) {
    if (counted_) ++shared_.open_calls;
  }

  void start(Entry entry, const grpc::CallbackServerContext& context, grpc::ByteBuffer& bytes) {
    Request request;
    try {
      parse(bytes, message_, shared_.engine);
      request = to_request(message_);
    } catch (...) {
      reply_.status = current_status();
      finish();
      return;
    }
    inputs_ = request.inputs.size();
    request.caller = std::hash<std::string>()(context.peer());
    request.deadline = deadline_ = deadline_of(context);
    handle_ = (shared_.engine.*entry)(std::move(request), to_options(message_), [this](ReplyType&& reply) {
      reply_ = std::move(reply);
      finish();
    });
  }

  // gRPC calls neither of these before the method's handler has returned, so `handle_` is set.
  void OnCancel() override { handle_.cancel(); }
  void OnDone() override {
    if (counted_) --shared_.open_calls;
    delete this;
  }

 private:
  void finish() {
    Status& status = reply_.status;
    try {
      if (status.ok()) serialize();
    } catch (...) {
      status = current_status();
    }
    // gRPC reports a passed deadline as a cancellation.
    if (status.code == Code::kCancelled && Clock::real().now() >= deadline_)
      status.code = Code::kDeadlineExceeded;
    shared_.metrics.record_call(method_, reply_);
    log();
    Finish(status.ok() ? grpc::Status::OK : to_grpc(status));
  }

  void serialize() {
    const auto response = to_response(message_, reply_);
    const size_t size = response.ByteSizeLong();
    if (size > INT32_MAX) {
      fail(Code::kInvalidArgument, "the reply would have {} bytes, but Protobuf allows 2 GiB; split the call",
           size);
    }
    const grpc::Slice slice(size);
    if (response.SerializeWithCachedSizesToArray(const_cast<uint8_t*>(slice.begin())) != slice.end()) {
      fail(Code::kInternal, "the reply could not be serialised");
    }
    response_ = grpc::ByteBuffer(&slice, 1);
  }

  // Other failures' messages may quote the caller, and are not logged.
  void log() const {
    const bool ours = reply_.status.code == Code::kInternal;
    const LogLevel level = ours ? LogLevel::kError : LogLevel::kDebug;
    if (!log_enabled(level)) return;
    write_log(level,
              text("{} of {} inputs on {}: {} after {:.3f} ms{}", method_name(method_), inputs_,
                   reply_.model != nullptr ? reply_.model->name : "no model", code_name(reply_.status.code),
                   to_seconds(reply_.timings.total) * 1e3, ours ? ": " + reply_.status.message : ""));
  }

  Shared& shared_;
  Method method_;
  grpc::ByteBuffer& response_;
  bool counted_;
  Message message_;
  size_t inputs_ = 0;
  TimePoint deadline_ = kNoDeadline;
  CallHandle handle_;
  ReplyType reply_;
};

// Methods with inputs take raw bytes, because gRPC's own parsing would answer bad UTF-8 with no word of
// where.
using Inference = v1::Inference;
using ServiceBase = Inference::WithRawCallbackMethod_Embed<
    Inference::WithRawCallbackMethod_Rerank<Inference::WithRawCallbackMethod_Classify<
        Inference::WithRawCallbackMethod_Tag<Inference::WithRawCallbackMethod_Tokenize<
            Inference::WithCallbackMethod_ListModels<Inference::Service>>>>>>;

class NativeService final : public ServiceBase {
 public:
  explicit NativeService(Shared& shared) : shared_(shared) {}

 private:
  using Context = grpc::CallbackServerContext;
  using Bytes = grpc::ByteBuffer;

  grpc::ServerUnaryReactor* Embed(Context* context, const Bytes* request, Bytes* response) override {
    return begin<v1::EmbedRequest>(Method::kEmbed, &Engine::embed, *context, *request, *response);
  }
  grpc::ServerUnaryReactor* Rerank(Context* context, const Bytes* request, Bytes* response) override {
    return begin<v1::RerankRequest>(Method::kRerank, &Engine::rerank, *context, *request, *response);
  }
  grpc::ServerUnaryReactor* Classify(Context* context, const Bytes* request, Bytes* response) override {
    return begin<v1::ClassifyRequest>(Method::kClassify, &Engine::classify, *context, *request, *response);
  }
  grpc::ServerUnaryReactor* Tag(Context* context, const Bytes* request, Bytes* response) override {
    return begin<v1::TagRequest>(Method::kTag, &Engine::tag, *context, *request, *response);
  }
  grpc::ServerUnaryReactor* Tokenize(Context* context, const Bytes* request, Bytes* response) override {
    return begin<v1::TokenizeRequest>(Method::kTokenize, &Engine::tokenize, *context, *request, *response);
  }
  grpc::ServerUnaryReactor* ListModels(Context* context, const v1::ListModelsRequest* /*request*/,
                                       v1::ListModelsResponse* response) override {
    *response = describe_models(shared_.engine.models());
    grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
    reactor->Finish(grpc::Status::OK);
    return reactor;
  }

  template <typename Message, typename Options, typename ReplyType>
  grpc::ServerUnaryReactor* begin(Method method,
                                  CallHandle (Engine::*entry)(Request, const Options&, Callback<ReplyType>),
                                  const Context& context, const Bytes& request, Bytes& response) {
    auto* call = new UnaryCall<Message, Options, ReplyType>(shared_, method, response);
    // The buffer belongs to this call alone.
    call->start(entry, context, const_cast<Bytes&>(request));
    return call;
  }

  Shared& shared_;
};

}  // namespace

class GrpcServer::Core {
 public:
  Core(const GrpcOptions& options, Engine& engine, Metrics& metrics)
      : address(options.address), shared{engine, metrics}, service(shared) {}

  ListenAddress address;
  Shared shared;
  NativeService service;
  std::unique_ptr<grpc::Server> server;
};

GrpcServer::GrpcServer(const GrpcOptions& options, Engine& engine, Metrics& metrics)
    : core_(std::make_unique<Core>(options, engine, metrics)) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  // Reflection finds a description only if it is linked in.
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  grpc::ServerBuilder builder;
  // Otherwise a second server would quietly share the port, and take half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ,
                             0);  // It counts every call, and nothing here reads it.
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  // By default gRPC drops a client, and its running calls, for keep-alive pings under five minutes apart.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  builder.AddListeningPort(options.address.to_string(), grpc::InsecureServerCredentials(),
                           &core_->address.port);
  builder.RegisterService(&core_->service);
  core_->server = builder.BuildAndStart();
  if (!core_->server) {
    check_can_listen(options.address, "--grpc-port");  // For the reason, which gRPC does not give.
    fail(Code::kUnavailable, "cannot serve gRPC on {}", options.address.to_string());
  }
  core_->server->GetHealthCheckService()->SetServingStatus(v1::Inference::service_full_name(), true);
}

// The moment lets clients read their last replies and close; an idle one may never do so.
GrpcServer::~GrpcServer() { core_->server->Shutdown(system_clock::now() + milliseconds(500)); }

const ListenAddress& GrpcServer::address() const { return core_->address; }

void GrpcServer::report_not_serving() { core_->server->GetHealthCheckService()->Shutdown(); }

int64_t GrpcServer::wait_for_calls(TimePoint deadline) {
  Shared& shared = core_->shared;
  shared.draining = true;
  // Polled, so that ending a call takes no lock.
  while (shared.open_calls > 0 && Clock::real().now() < deadline)
    std::this_thread::sleep_for(milliseconds(5));
  return shared.open_calls;
}

}  // namespace fuseline
