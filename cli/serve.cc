#include <cstdio>
#include <cstdlib>
#include <thread>

#include "cli/commands.h"
#include "cli/example_call.h"
#include "cli/listeners.h"
#include "cli/loading.h"
#include "cli/resolve.h"
#include "cli/stop_signal.h"
#include "server/version.h"

namespace fuseline {
namespace {

// How long a process outlives its device at most, whatever that leaves stuck.
constexpr std::chrono::seconds kMostTimeAfterFailure(10);

class Supervisor final : public EngineObserver {
 public:
  Supervisor(Metrics& metrics, StopSignal& stop) : metrics_(metrics), stop_(stop) {}

  void on_batch(const BatchReport& report) noexcept override { metrics_.record_batch(report); }
  void on_device_failure(const Status& status) noexcept override {
    write_log(LogLevel::kError, status.message);
    failure_.request_stop();
    stop_.request();
    std::thread([] {
      std::this_thread::sleep_for(kMostTimeAfterFailure);
      std::_Exit(EXIT_FAILURE);
    }).detach();
  }
  std::stop_token failure() const { return failure_.get_token(); }

 private:
  Metrics& metrics_;
  StopSignal& stop_;
  std::stop_source failure_;
};

void info(std::string_view message) { write_log(LogLevel::kInfo, message); }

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

void print_examples(const Engine& engine, const Listeners& listeners, const Settings& settings) {
  const ListenAddress& http = listeners.http_address();
  const std::vector<std::string> calls = example_calls(
      engine.models(), {.address = http,
                        .needs_key = !settings.gateway.api_key.empty(),
                        .behind_proxy = !environment(text("{}_proxy", listeners.scheme())).empty(),
                        .tls = settings.tls});
  // A container's log mixes both streams, and must then be JSON throughout.
  if (settings.log_format == LogFormat::kJson) {
    for (const std::string& call : calls) info("try it: " + call);
    return;
  }
  const std::string page = text("{}://{}/ui", listeners.scheme(), http.for_local_client().to_string());
  std::printf("\nTry it at %s, or:\n\n", page.c_str());
  for (const std::string& call : calls) std::printf("  %s\n\n", call.c_str());
  static_cast<void>(std::fflush(stdout));
}

// Balancers take a while to learn that a server is not ready, and meanwhile send it calls.
void leave(Listeners& listeners, Duration delay, const std::stop_token& failure) {
  if (delay == Duration{} || failure.stop_requested()) return;
  listeners.enter(Phase::kLeaving);
  info(text("leaving: no longer ready, but serving for another {} s", to_seconds(delay)));
  wait_for_stop(failure, Clock::real().now() + delay);
}

void drain(Gateway& gateway, Listeners& listeners, Duration timeout) {
  Engine& engine = gateway.engine();
  listeners.enter(Phase::kDraining);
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

  Gateway gateway(settings.gateway, engine, metrics);
  const std::stop_token failure = supervisor.failure();
  {
    Listeners listeners(settings, ip, gateway);
    const std::stop_callback on_failure(failure, [&] { listeners.enter(Phase::kFailed); });
    info("live, and loading: " + listeners.addresses());
    load_models(engine, settings, stop.token());
    if (!stop.token().stop_requested()) {
      gateway.begin_serving();
      listeners.enter(Phase::kReady);
      info("ready: " + listeners.addresses());
      print_examples(engine, listeners, settings);
      wait_for_stop(stop.token());
      leave(listeners, settings.drain_delay, failure);
      drain(gateway, listeners, settings.drain_timeout);
    }
  }
  // The engine's destructor would wait for the device.
  if (failure.stop_requested()) std::_Exit(EXIT_FAILURE);
  return 0;
}

}  // namespace fuseline
