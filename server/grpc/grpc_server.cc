#include "server/grpc/grpc_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/server_callback_handlers.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/passive_listener.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <string>
#include <utility>

#include "grpc/health/v1/health.pb.h"
#include "server/grpc/services.h"
#include "server/grpc/transport.h"
#include "server/log.h"
#include "server/tls.h"

namespace fuseline {
namespace {

// Registers a service's methods as generated code does, but from its descriptor, which spares compiling that
// code. They take raw bytes, because gRPC's own parsing would answer bad UTF-8 with no word of where.
class BoundService final : public grpc::Service {
 public:
  BoundService(rpc::Service service, Gateway& gateway, rpc::OpenCalls& calls) : service_(std::move(service)) {
    if (std::ssize(service_.routes) != service_.descriptor->method_count()) {
      fail(Code::kInternal, "{} does not have a route for each method", name());
    }
    for (const rpc::Route& route : service_.routes) bind(route, gateway, calls);
  }

  std::string name() const { return std::string(service_.descriptor->full_name()); }
  bool fits(const ModelInfo& model) const { return service_.fits(model); }

 private:
  using Context = grpc::CallbackServerContext;
  using Bytes = grpc::ByteBuffer;

  void bind(const rpc::Route& route, Gateway& gateway, rpc::OpenCalls& calls) {
    namespace internal = grpc::internal;
    const google::protobuf::MethodDescriptor* method = service_.descriptor->FindMethodByName(route.name);
    if (method == nullptr) fail(Code::kInternal, "{} has no method {}", name(), route.name);
    const rpc::Endpoint& endpoint = endpoints_.emplace_back(rpc::Endpoint{
        .gateway = gateway,
        .service = service_,
        .route = route,
        .request_type =
            *google::protobuf::MessageFactory::generated_factory()->GetPrototype(method->input_type()),
        .max_message_bytes = calls.max_message_bytes()});
    const char* path = paths_.emplace_back(text("/{}/{}", name(), route.name)).c_str();
    const int index = static_cast<int>(paths_.size()) - 1;
    const auto begin = method->client_streaming() ? rpc::begin_stream : rpc::begin_unary;
    AddMethod(new internal::RpcServiceMethod(path, internal::RpcMethod::BIDI_STREAMING, nullptr));
    MarkMethodRawCallback(index,
                          new internal::CallbackBidiHandler<Bytes, Bytes>(
                              [&, begin](Context* context) { return begin(endpoint, *context, calls); }));
  }

  const rpc::Service service_;
  std::deque<rpc::Endpoint> endpoints_;
  std::deque<std::string> paths_;
};

void set_time(grpc::ServerBuilder& builder, const char* argument, Duration time) {
  builder.AddChannelArgument(argument,
                             static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(time).count()));
}

void set_timeouts(grpc::ServerBuilder& builder, const ClientLimits& limits) {
  // Calls that are open by then run on, since the grace period is left without end.
  if (limits.max_connection_age > Duration{})
    set_time(builder, GRPC_ARG_MAX_CONNECTION_AGE_MS, limits.max_connection_age);
  set_time(builder, GRPC_ARG_MAX_CONNECTION_IDLE_MS, limits.grpc_idle_timeout);

  // A client that has vanished in mid-call sends no error, and only a ping finds that out.
  const Duration silence = std::min<Duration>(limits.grpc_idle_timeout, std::chrono::seconds(30));
  set_time(builder, GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, silence);
  set_time(builder, GRPC_ARG_KEEPALIVE_TIME_MS, silence);
  set_time(builder, GRPC_ARG_KEEPALIVE_TIMEOUT_MS, silence);
  // While one of gRPC's own pings is unanswered it sends no other. That answer may queue behind an upload.
  set_time(builder, "grpc.http2.ping_timeout_ms", 2 * silence);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // By default gRPC drops a client, and its running calls, for keep-alive pings under five minutes apart.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
}

// `OpenCalls` holds to the flags, and names them. These looser bounds are for what it cannot see: requests
// that have partly arrived, and the streams of health and reflection.
void set_backstops(grpc::ServerBuilder& builder, const ClientLimits& limits, int64_t max_message_bytes) {
  const int64_t largest = std::min<int64_t>(std::max<int64_t>(2 * max_message_bytes, 64 << 20), INT32_MAX);
  builder.SetMaxReceiveMessageSize(static_cast<int>(largest));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 2 * limits.max_streams);

  constexpr int64_t kOwnBytes = 16 << 10;  // What gRPC itself needs for a call or a connection.
  grpc::ResourceQuota quota;
  quota.Resize(std::max(limits.max_buffered_bytes, largest) +
               kOwnBytes * (limits.max_streams + limits.max_connections));
  builder.SetResourceQuota(quota);
}

std::shared_ptr<grpc::ServerCredentials> credentials_following(Tls& tls) {
  namespace experimental = grpc::experimental;
  const auto provider = std::make_shared<experimental::InMemoryCertificateProvider>();
  tls.follow([provider](const TlsIdentity& identity) {
    absl::Status status = provider->UpdateIdentityKeyCertPair(
        std::vector<experimental::IdentityKeyOrSignerCertPair>{{identity.key, identity.chain}});
    if (!identity.client_cas.empty()) status.Update(provider->UpdateRoot(identity.client_cas));
    if (!status.ok()) fail(Code::kInvalidArgument, "gRPC cannot use the --tls files: {}", status.ToString());
  });
  auto options = experimental::TlsServerCredentialsOptions::Create(provider).value();
  if (!tls.identity()->client_cas.empty()) {
    options.set_root_certificate_provider(provider);
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return experimental::TlsServerCredentials(options);
}

}  // namespace

class GrpcServer::Core {
 public:
  Core(const GrpcOptions& options, const ClientLimits& limits) : calls(limits, options.max_message_bytes) {}

  rpc::OpenCalls calls;
  std::deque<BoundService> services;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<grpc::experimental::PassiveListener> adopter;
};

GrpcServer::GrpcServer(const GrpcOptions& options, Gateway& gateway)
    : core_(std::make_unique<Core>(options, gateway.options().limits)) {
  core_->services.emplace_back(rpc::native_service(), gateway, core_->calls);
  core_->services.emplace_back(rpc::kserve_service(), gateway, core_->calls);
  for (rpc::Service& service : rpc::tei_services())
    core_->services.emplace_back(std::move(service), gateway, core_->calls);

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  // Reflection finds a description only if it is linked in.
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  grpc::ServerBuilder builder;
  // It counts every call, and nothing here reads it.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  set_timeouts(builder, gateway.options().limits);
  set_backstops(builder, gateway.options().limits, options.max_message_bytes);
  builder.experimental().AddPassiveListener(
      options.tls != nullptr ? credentials_following(*options.tls) : grpc::InsecureServerCredentials(),
      core_->adopter);
  for (BoundService& service : core_->services) builder.RegisterService(&service);

  core_->server = builder.BuildAndStart();
  if (!core_->server) fail(Code::kUnavailable, "cannot serve gRPC");
  update_health(gateway);
}

// The moment lets clients read their last replies and close; an idle one may never do so.
GrpcServer::~GrpcServer() {
  core_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
}

void GrpcServer::adopt(int socket) {
  if (const absl::Status status = core_->adopter->AcceptConnectedFd(socket); !status.ok()) {
    if (absl::IsUnimplemented(status)) close(socket);  // Any other failure comes after gRPC has taken it.
    write_log(LogLevel::kWarning, text("gRPC could not take a connection: {}", status.ToString()));
  }
}

void GrpcServer::update_health(const Gateway& gateway) {
  grpc::HealthCheckServiceInterface& health = *core_->server->GetHealthCheckService();
  const bool ready = gateway.readiness().ok();
  health.SetServingStatus("", ready);
  health.SetServingStatus("liveness", gateway.liveness().ok());
  for (const BoundService& service : core_->services) {
    const auto fits = [&](const ModelInfo* model) { return service.fits(*model); };
    health.SetServingStatus(service.name(), ready && std::ranges::any_of(gateway.models(), fits));
  }
}

}  // namespace fuseline
