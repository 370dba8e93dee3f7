#include "server/metrics_server.h"

#include <prometheus/collectable.h>
#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <string>
#include <vector>

#include "server/version.h"

namespace fuseline {
namespace {

using prometheus::MetricFamily;
using LabelList = std::vector<prometheus::ClientMetric::Label>;

// A name that ends in "_total" makes a counter, and any other a gauge.
void add(std::vector<MetricFamily>& families, const std::string& name, const std::string& help,
         const LabelList& labels, double value) {
  const bool counter = name.ends_with("_total");
  auto family = std::ranges::find(families, name, &MetricFamily::name);
  if (family == families.end()) {
    const auto type = counter ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    family = families.insert(family, {.name = name, .help = help, .type = type});
  }
  prometheus::ClientMetric& metric = family->metric.emplace_back();
  metric.label = labels;
  (counter ? metric.counter.value : metric.gauge.value) = value;
}

class EngineState final : public prometheus::Collectable {
 public:
  explicit EngineState(const Engine& engine) : engine_(engine) {}

  std::vector<MetricFamily> Collect() const override {
    std::vector<MetricFamily> out;
    add(out, "fuseline_build_info", "Always 1.", {{"version", std::string(version())}}, 1);
    for (const ModelInfo* model : engine_.models()) add_model(out, *model);

    const std::vector<DeviceStats> devices = engine_.devices();
    for (size_t executor = 0; executor < devices.size(); ++executor) {
      const DeviceStats& device = devices[executor];
      LabelList labels = {{"device", device.id}, {"executor", std::to_string(executor)}};
      add(out, "fuseline_device_memory_bytes", "Device memory that the executor holds.", labels,
          static_cast<double>(device.memory_bytes));
      add(out, "fuseline_device_busy_seconds_total", "Device time of all batches.", labels,
          device.busy_seconds);
      labels.push_back({"name", device.name});
      add(out, "fuseline_device_info", "Always 1.", labels, 1);
    }
    return out;
  }

 private:
  void add_model(std::vector<MetricFamily>& out, const ModelInfo& model) const {
    const ModelLoad load = engine_.queued(model);
    const auto gauge = [&](const std::string& name, const std::string& help, int64_t value) {
      add(out, name, help, {{"model", model.name}}, static_cast<double>(value));
    };
    gauge("fuseline_queue_depth", "Inputs that are ready and wait for a device.", load.waiting_items);
    gauge("fuseline_admitted_calls", "Calls that were admitted and have not ended.", load.calls);
    gauge("fuseline_admitted_inputs", "Inputs of those calls, which --max-queued-inputs bounds.",
          load.inputs);
    gauge("fuseline_admitted_bytes", "Bytes of those calls, which --max-queued-bytes bounds.", load.bytes);
    gauge("fuseline_max_batch_tokens", "The most tokens that a batch is filled to.", model.max_batch_tokens);
    add(out, "fuseline_model_info", "Always 1.",
        {{"model", model.name},
         {"id", model.id},
         {"commit", model.commit},
         {"architecture", model.architecture},
         {"precision", std::string(model.precision_name())}},
        1);
  }

  const Engine& engine_;
};

}  // namespace

std::string metrics_text(const Metrics& metrics, const Engine& engine) {
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(metrics.registry()->Collect()) +
         serializer.Serialize(EngineState(engine).Collect());
}

MetricsServer::MetricsServer(const ListenAddress& address, const Metrics& metrics, const Engine& engine)
    : address_(address), state_(std::make_shared<EngineState>(engine)) {
  // Each connection takes a thread until it has sent its request, so a silent one is not waited for long.
  const std::vector<std::string> options = {
      "listening_ports", address.to_string(), "num_threads", "4", "request_timeout_ms", "5000"};
  try {
    exposer_ = std::make_unique<prometheus::Exposer>(options);
  } catch (const std::exception& error) {
    check_can_listen(address, "--metrics-port");  // For the reason, which the library does not give.
    fail(Code::kUnavailable, "cannot serve metrics on {}: {}", address.to_string(), error.what());
  }
  exposer_->RegisterCollectable(metrics.registry());
  exposer_->RegisterCollectable(state_);
  address_.port = exposer_->GetListeningPorts().at(0);
}

MetricsServer::~MetricsServer() = default;

}  // namespace fuseline
