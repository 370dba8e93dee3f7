#include <atomic>
#include <cstdio>
#include <optional>
#include <set>

#include "cli/commands.h"
#include "cli/example_call.h"
#include "cli/resolve.h"
#include "cli/stop_signal.h"
#include "cli/tei.h"
#include "server/http/http_server.h"
#include "server/metrics_server.h"
#include "server/ui/page.h"
#include "server/version.h"

namespace fuseline {
namespace {

class Supervisor final : public EngineObserver {
 public:
  Supervisor(Metrics& metrics, StopSignal& stop) : metrics_(metrics), stop_(stop) {}

  void on_batch(const BatchReport& report) noexcept override { metrics_.record_batch(report); }
  void on_device_failure(const Status& status) noexcept override {
    write_log(LogLevel::kError, status.message);
    failed_ = true;
    stop_.request();
  }
  bool device_failed() const { return failed_; }

 private:
  Metrics& metrics_;
  StopSignal& stop_;
  std::atomic<bool> failed_ = false;
};

void info(std::string_view message) { write_log(LogLevel::kInfo, message); }

void check_names(const std::vector<ServedModel>& models) {
  std::set<std::string_view> names;
  for (const ServedModel& model : models) {
    if (!names.insert(model.spec.name).second) {
      fail(Code::kInvalidArgument, "two models are named \"{}\"; give one another name with NAME=MODEL",
           model.spec.name);
    }
  }
}

struct Port {
  std::string_view flag;
  ListenAddress address;
};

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

// For measurements of accuracy with no GPU. It is no faster than fp32, so it has no flag.
std::unique_ptr<Backend> open_imitating_fp8(const Device& device, BackendOptions options) {
  options.imitates_fp8 = true;
  return open_backend(device, options);
}

void log_devices(const Engine& engine) {
  std::string devices;
  for (const DeviceStats& device : engine.devices()) {
    devices += text("{}{} ({})", devices.empty() ? "" : ", ", device.id, device.name);
  }
  info(text("fuseline {} on {}: {}", version(), devices, engine.device_reason()));
}

std::string work_of(const ModelInfo& model) {
  switch (model.tasks.front()) {
    case Task::kEmbed:
      return text("embeds in {} dimensions, with {} pooling", model.dimensions, model.pooling);
    case Task::kClassify:
      return text("classifies into {} labels", model.width);
    case Task::kTag:
      return text("tags with {} labels", model.width);
    case Task::kRerank:
      break;
  }
  return "reranks";
}

void load(Engine& engine, const ServedModel& served, const Settings& settings, const std::stop_token& stop) {
  FetchOptions options;
  options.stop = stop;
  const ModelFolder folder = fetch_with_progress(served.spec, settings, options);
  const TimePoint start = Clock::real().now();
  const ModelInfo& model = engine.load(
      {.name = served.spec.name, .folder = folder.path, .id = served.spec.id, .commit = folder.commit},
      served.as_tei ? as_tei_reads(folder.path, settings.tei, served.options) : served.options,
      {.note = info,
       .warn = [](std::string_view message) { write_log(LogLevel::kWarning, message); },
       .stop = stop});
  info(text("loaded {} in {:.2f} s: {} in {}; {}; at most {} tokens an input and {} a batch", model.name,
            to_seconds(Clock::real().now() - start), model.architecture, model.precision_name(),
            work_of(model), model.max_input_tokens, model.max_batch_tokens));
}

void print_examples(const Engine& engine, const HttpServer& http, const Settings& settings) {
  const std::vector<std::string> calls =
      example_calls(engine.models(), {.address = http.address(),
                                      .needs_key = !settings.gateway.api_key.empty(),
                                      .behind_proxy = !environment("http_proxy").empty()});
  // A container's log mixes both streams, and must then be JSON throughout.
  if (settings.log_format == LogFormat::kJson) {
    for (const std::string& call : calls) info("try it: " + call);
    return;
  }
  const std::string page = text("http://{}/ui", http.address().for_local_client().to_string());
  std::printf("\nTry it at %s, or:\n\n", page.c_str());
  for (const std::string& call : calls) std::printf("  %s\n\n", call.c_str());
  static_cast<void>(std::fflush(stdout));
}

void drain(Gateway& gateway, GrpcServer& grpc, Duration timeout) {
  Engine& engine = gateway.engine();
  gateway.begin_draining();
  grpc.report_not_serving();
  engine.close();
  info("stopping: new calls are refused, and accepted ones are being finished");
  const TimePoint deadline = Clock::real().now() + timeout;
  const int64_t left = gateway.wait_for_calls(deadline);
  if (left > 0) {
    write_log(LogLevel::kWarning, text("{} calls did not end within --drain-timeout, and are failed", left));
    engine.cancel_all({Code::kUnavailable, "the server stopped before the call could end; retry on another"});
  }
  engine.drain();
}

}  // namespace

int serve(const Settings& settings) {
  StopSignal stop;
  // Whatever can be found wrong at once is, rather than after a download.
  check_names(settings.models);
  const std::string ip = resolve_host(settings.host);
  check_ports(settings, ip);

  Metrics metrics;
  Supervisor supervisor(metrics, stop);
  EngineOptions engine_options = settings.engine;
  engine_options.observer = &supervisor;
  if (environment("FUSELINE_IMITATE_FP8") == "1") engine_options.open = open_imitating_fp8;
  Engine engine(engine_options);
  log_devices(engine);
  for (const ServedModel& model : settings.models) engine.check(model.options);

  for (const ServedModel& model : settings.models) {
    try {
      load(engine, model, settings, stop.token());
    } catch (const Error& error) {
      if (error.code() != Code::kCancelled) throw;
    }
    if (stop.token().stop_requested()) return supervisor.device_failed() ? 1 : 0;
  }
  if (const std::string decoding = engine.image_decoding(); !decoding.empty()) info(decoding);
  metrics.set_models(engine.models());
  engine.start();

  Gateway gateway(settings.gateway, engine, metrics);
  std::optional<MetricsServer> metrics_server;
  if (settings.metrics_port)
    metrics_server.emplace(ListenAddress{ip, *settings.metrics_port}, metrics, engine);
  GrpcOptions grpc_options{.max_message_bytes = settings.max_message_bytes};
  if (settings.grpc_port) grpc_options.address = {ip, *settings.grpc_port};
  GrpcServer grpc_server(grpc_options, gateway);
  // The HTTP port answers gRPC and /metrics too, so it is the only one that must be open.
  HttpOptions http_options = settings.http;
  http_options.address.ip = ip;
  http_options.files = ui_files();
  http_options.on_http2 = [&grpc_server](int socket) { grpc_server.adopt(socket); };
  const HttpServer http_server(http_options, gateway);
  info(text("ready: gRPC on {}, HTTP on http://{}, metrics on http://{}/metrics",
            grpc_server.address().value_or(http_server.address()).to_string(),
            http_server.address().to_string(),
            (metrics_server ? metrics_server->address() : http_server.address()).to_string()));
  print_examples(engine, http_server, settings);
  stop.wait();
  drain(gateway, grpc_server, settings.drain_timeout);
  return supervisor.device_failed() ? 1 : 0;
}

}  // namespace fuseline
