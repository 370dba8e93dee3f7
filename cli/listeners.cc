#include "cli/listeners.h"

#include "server/http/connection_count.h"
#include "server/ui/page.h"

namespace fuseline {
namespace {

struct Port {
  std::string_view flag;
  ListenAddress address;
};

std::unique_ptr<Tls> read_tls(const TlsFiles& files) {
  if (!files.any()) return nullptr;
  auto tls = std::make_unique<Tls>(files);
  write_log(LogLevel::kInfo, "TLS uses " + tls->identity()->summary);
  return tls;
}

void warn_if_open(const Settings& settings, const std::string& ip) {
  if (ListenAddress{ip}.is_loopback() || !settings.gateway.api_key.empty() || !settings.tls.client_ca.empty())
    return;
  write_log(LogLevel::kWarning,
            text("anyone who can reach {} may call this server; set --api-key-file or --tls-client-ca, "
                 "unless the network is one that you trust",
                 ip));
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
      tls_(read_tls(settings.tls)),
      grpc_({.max_message_bytes = settings.max_message_bytes, .tls = tls_.get()}, gateway) {
  warn_if_open(settings, ip);
  // The HTTP port answers gRPC and /metrics too, so it is the only one that must be open.
  HttpOptions options = settings.http;
  options.address.ip = ip;
  options.files = ui_files();
  options.tls = tls_.get();
  options.on_http2 = [this](int socket) { grpc_.adopt(socket); };
  options.connections =
      std::make_shared<ConnectionCount>(make_room_for_connections(settings.gateway.limits.max_connections));
  http_port_ = std::make_unique<HttpServer>(options, gateway);
  if (settings.grpc_port) {
    options.address.port = *settings.grpc_port;
    options.grpc_only = true;
    grpc_port_ = std::make_unique<HttpServer>(options, gateway);
  }
  if (settings.metrics_port) {
    metrics_port_ = std::make_unique<HttpServer>(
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
  const std::string http = text("{}://{}", scheme(), http_address().to_string());
  return text("gRPC on {}, HTTP on {}, metrics on {}/metrics",
              (grpc_port_ ? grpc_port_ : http_port_)->address().to_string(), http,
              metrics_port_ ? "http://" + metrics_port_->address().to_string() : http);
}

}  // namespace fuseline
