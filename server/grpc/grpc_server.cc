#include "server/grpc/grpc_server.h"

#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/impl/server_callback_handlers.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/passive_listener.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <string>
#include <utility>

#include "grpc/health/v1/health.pb.h"
#include "server/grpc/services.h"
#include "server/grpc/transport.h"
#include "server/log.h"

namespace fuseline {
namespace {

// Registers a service's methods as generated code does, but from its descriptor, which spares compiling that
// code. They take raw bytes, because gRPC's own parsing would answer bad UTF-8 with no word of where.
class BoundService final : public grpc::Service {
 public:
  BoundService(Gateway& gateway, rpc::Service service) : service_(std::move(service)) {
    if (std::ssize(service_.routes) != service_.descriptor->method_count()) {
      fail(Code::kInternal, "{} does not have a route for each method", name());
    }
    for (const rpc::Route& route : service_.routes) bind(gateway, route);
  }

  std::string name() const { return std::string(service_.descriptor->full_name()); }
  bool fits(const ModelInfo& model) const { return service_.fits(model); }

 private:
  using Context = grpc::CallbackServerContext;
  using Bytes = grpc::ByteBuffer;

  void bind(Gateway& gateway, const rpc::Route& route) {
    namespace internal = grpc::internal;
    const google::protobuf::MethodDescriptor* method = service_.descriptor->FindMethodByName(route.name);
    if (method == nullptr) fail(Code::kInternal, "{} has no method {}", name(), route.name);
    const rpc::Endpoint& endpoint = endpoints_.emplace_back(rpc::Endpoint{
        .gateway = gateway,
        .service = service_,
        .route = route,
        .request_type =
            *google::protobuf::MessageFactory::generated_factory()->GetPrototype(method->input_type())});
    const char* path = paths_.emplace_back(text("/{}/{}", name(), route.name)).c_str();
    const int index = static_cast<int>(paths_.size()) - 1;

    if (method->client_streaming()) {
      AddMethod(new internal::RpcServiceMethod(path, internal::RpcMethod::BIDI_STREAMING, nullptr));
      MarkMethodRawCallback(
          index, new internal::CallbackBidiHandler<Bytes, Bytes>(
                     [&endpoint](Context* context) { return rpc::begin_stream(endpoint, *context); }));
      return;
    }
    const auto begin = [&endpoint](Context* context, const Bytes* request, Bytes* response) {
      // The buffer belongs to this call alone.
      return rpc::begin_unary(endpoint, *context, const_cast<Bytes&>(*request), *response);
    };
    AddMethod(new internal::RpcServiceMethod(path, internal::RpcMethod::NORMAL_RPC, nullptr));
    MarkMethodRawCallback(index, new internal::CallbackUnaryHandler<Bytes, Bytes>(begin));
  }

  const rpc::Service service_;
  std::deque<rpc::Endpoint> endpoints_;
  std::deque<std::string> paths_;
};

}  // namespace

class GrpcServer::Core {
 public:
  std::optional<ListenAddress> address;
  std::deque<BoundService> services;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<grpc::experimental::PassiveListener> adopter;
};

GrpcServer::GrpcServer(const GrpcOptions& options, Gateway& gateway) : core_(std::make_unique<Core>()) {
  core_->address = options.address;
  core_->services.emplace_back(gateway, rpc::native_service());
  core_->services.emplace_back(gateway, rpc::kserve_service());
  for (rpc::Service& service : rpc::tei_services()) core_->services.emplace_back(gateway, std::move(service));

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  // Reflection finds a description only if it is linked in.
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  grpc::ServerBuilder builder;
  // Otherwise a second server would quietly share the port, and take half of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // It counts every call, and nothing here reads it.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  // By default gRPC drops a client, and its running calls, for keep-alive pings under five minutes apart.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  // Calls that are open by then run on, since the grace period is left without end.
  if (const Duration age = gateway.options().limits.max_connection_age; age > Duration{}) {
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS,
                               static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(age).count()));
  }
  const auto credentials = grpc::InsecureServerCredentials();
  if (core_->address)
    builder.AddListeningPort(core_->address->to_string(), credentials, &core_->address->port);
  builder.experimental().AddPassiveListener(credentials, core_->adopter);
  for (BoundService& service : core_->services) builder.RegisterService(&service);

  core_->server = builder.BuildAndStart();
  if (!core_->server) {
    if (options.address) check_can_listen(*options.address, "--grpc-port");  // gRPC does not give the reason.
    fail(Code::kUnavailable, "cannot serve gRPC{}",
         options.address ? " on " + options.address->to_string() : "");
  }
  update_health(gateway);
}

// The moment lets clients read their last replies and close; an idle one may never do so.
GrpcServer::~GrpcServer() {
  core_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(500));
}

const std::optional<ListenAddress>& GrpcServer::address() const { return core_->address; }

void GrpcServer::adopt(int socket) {
  // gRPC prepares only the sockets that it accepts itself.
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  fcntl(socket, F_SETFL, fcntl(socket, F_GETFL) | O_NONBLOCK);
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
