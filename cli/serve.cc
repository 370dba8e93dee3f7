#include <atomic>
#include <cstdio>
#include <set>

#include "cli/commands.h"
#include "cli/example_call.h"
#include "cli/resolve.h"
#include "cli/stop_signal.h"
#include "server/metrics_server.h"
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

void check_ports(const ListenAddress& grpc, const ListenAddress& metrics) {
  if (grpc.port != 0 && grpc.port == metrics.port) {
    fail(Code::kInvalidArgument, "--grpc-port and --metrics-port must differ, but both are {}", grpc.port);
  }
  check_can_listen(grpc, "--grpc-port");
  check_can_listen(metrics, "--metrics-port");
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
      served.options);
  info(text("loaded {} in {:.2f} s: {} in {}; {}; at most {} tokens an input and {} a batch", model.name,
            to_seconds(Clock::real().now() - start), model.architecture, dtype_name(model.precision),
            work_of(model), model.max_input_tokens, model.max_batch_tokens));
}

void announce(const Engine& engine, const GrpcServer& grpc, const MetricsServer& metrics, LogFormat format) {
  info(text("ready: gRPC on {}, metrics on http://{}/metrics", grpc.address().to_string(),
            metrics.address().to_string()));
  const std::string program = environment("FUSELINE_GRPCURL");
  const std::vector<std::string> calls =
      example_calls(program.empty() ? "grpcurl" : program, engine.models(), grpc.address());
  // A container's log mixes both streams, and must then be JSON throughout.
  if (format == LogFormat::kJson) {
    for (const std::string& call : calls) info("try it: " + call);
    return;
  }
  std::printf("\nTry it:\n\n");
  for (const std::string& call : calls) std::printf("  %s\n\n", call.c_str());
  static_cast<void>(std::fflush(stdout));
}

void drain(Engine& engine, GrpcServer& grpc, Duration timeout) {
  grpc.report_not_serving();
  engine.close();
  info("stopping: new calls are refused, and accepted ones are being finished");
  const int64_t left = grpc.wait_for_calls(Clock::real().now() + timeout);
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
  const GrpcOptions grpc_options{.address = {ip, settings.grpc_port},
                                 .max_message_bytes = settings.max_message_bytes};
  const ListenAddress metrics_address{ip, settings.metrics_port};
  check_ports(grpc_options.address, metrics_address);

  Metrics metrics;
  Supervisor supervisor(metrics, stop);
  EngineOptions engine_options = settings.engine;
  engine_options.observer = &supervisor;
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

  const MetricsServer metrics_server(metrics_address, metrics, engine);
  GrpcServer grpc_server(grpc_options, engine, metrics);
  announce(engine, grpc_server, metrics_server, settings.log_format);
  stop.wait();
  drain(engine, grpc_server, settings.drain_timeout);
  return supervisor.device_failed() ? 1 : 0;
}

}  // namespace fuseline
