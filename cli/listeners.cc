#include "cli/listeners.h"

#include "server/ui/page.h"

namespace fuseline {
namespace {

struct Port {
  std::string_view flag;
  ListenAddress address;
};

GrpcOptions grpc_options(const Settings& settings, const std::string& ip) {
  GrpcOptions options{.max_message_bytes = settings.max_message_bytes};
  if (settings.grpc_port) options.address = {ip, *settings.grpc_port};
  return options;
}

// The HTTP port answers gRPC and /metrics too, so it is the only one that must be open.
HttpOptions http_options(const Settings& settings, const std::string& ip, GrpcServer& grpc) {
  HttpOptions options = settings.http;
  options.address.ip = ip;
  options.files = ui_files();
  options.on_http2 = [&grpc](int socket) { grpc.adopt(socket); };
  return options;
}

}  // namespace

void check_ports(const Settings& settings, const std::string& ip) {
  std::vector<Port> ports = {
      {settings.tei.model_id.empty() ? "--http-port" : "--port", {ip, settings.http.address.port}}};
  if (settings.grpc_port) ports.push_back({"--grpc-port", {ip, *settings.grpc_port}});
  if (settings.metrics_port) ports.push_back({"--metrics-port", {ip, *settings.metrics_port}});
  for (auto port = ports.begin(); port != ports.end(); ++port) {
    for (auto other = ports.begin(); other != port; ++other) {
      if (port->address.port == 0 || port->address.port != other->address.port) continue;
      fail(Code::kInvalidArgument, "{} and {} must differ, but both are {}", other->flag, port->flag,
           port->address.port);
    }
  }
  for (const Port& port : ports) check_can_listen(port.address, port.flag);
}

Listeners::Listeners(const Settings& settings, const std::string& ip, Gateway& gateway)
    : gateway_(gateway),
      grpc_(grpc_options(settings, ip), gateway),
      http_(http_options(settings, ip, grpc_), gateway) {
  if (settings.metrics_port) {
    metrics_.emplace(
        HttpOptions{
            .address = {ip, *settings.metrics_port}, .timeout = settings.http.timeout, .probes_only = true},
        gateway);
  }
}

void Listeners::enter(Phase phase) {
  const std::scoped_lock lock(entering_);
  gateway_.enter(phase);
  grpc_.update_health(gateway_);
}

std::string Listeners::addresses() const {
  return text("gRPC on {}, HTTP on http://{}, metrics on http://{}/metrics",
              grpc_.address().value_or(http_.address()).to_string(), http_.address().to_string(),
              (metrics_ ? *metrics_ : http_).address().to_string());
}

}  // namespace fuseline
