#include "server/metrics_server.h"

#include <prometheus/collectable.h>
#include <prometheus/counter.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>
#include <prometheus/summary.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <string>
#include <vector>

#include "server/process_metrics.h"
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
  explicit EngineState(const Gateway& gateway) : gateway_(gateway), engine_(gateway.engine()) {}

  std::vector<MetricFamily> Collect() const override {
    std::vector<MetricFamily> out;
    add(out, "fuseline_build_info", "Always 1.", {{"version", std::string(version())}}, 1);
    add(out, "fuseline_ready", "1 while /readyz answers 200.", {}, gateway_.readiness().ok() ? 1 : 0);
    for (const ModelInfo* model : gateway_.models()) add_model(out, *model);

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
    gauge("fuseline_max_queued_inputs", "The most inputs that are admitted.", model.max_queued_inputs);
    gauge("fuseline_max_batch_tokens", "The most tokens that a batch is filled to.", model.max_batch_tokens);
    if (model.serves(Task::kGenerate)) {
      gauge("fuseline_kv_cache_slots", "Inputs that all devices together can generate for at once.",
            model.kv_cache_slots * std::ssize(engine_.devices()));
      gauge("fuseline_kv_cache_used_slots", "Those slots that an input holds.", load.used_slots);
    }
    add(out, "fuseline_model_info", "Always 1.",
        {{"model", model.name},
         {"id", model.id},
         {"commit", model.commit},
         {"architecture", model.architecture},
         {"precision", std::string(model.precision_name())}},
        1);
  }

  const Gateway& gateway_;
  const Engine& engine_;
};

}  // namespace

// Named as prometheus-cpp's own server names them.
struct MetricsPage::Scrapes {
  template <template <typename> class Builder, typename Metric, typename... Arguments>
  Metric& add(Builder<Metric> builder, const std::string& name, const std::string& help,
              const Arguments&... arguments) {
    return builder.Name(name).Help(help).Register(registry).Add({}, arguments...);
  }

  prometheus::Registry registry;
  prometheus::Counter& count =
      add(prometheus::BuildCounter(), "exposer_scrapes_total", "Scrapes of this port.");
  prometheus::Counter& bytes =
      add(prometheus::BuildCounter(), "exposer_transferred_bytes_total", "Their bytes.");
  prometheus::Summary& times =
      add(prometheus::BuildSummary(), "exposer_request_latencies", "Their times, in microseconds.",
          prometheus::Summary::Quantiles{{0.5, 0.05}, {0.9, 0.01}, {0.99, 0.001}});
};

MetricsPage::MetricsPage() : scrapes_(std::make_unique<Scrapes>()) {}
MetricsPage::~MetricsPage() = default;

std::string MetricsPage::scrape(const Gateway& gateway) {
  const TimePoint start = Clock::real().now();
  const prometheus::TextSerializer serializer;
  std::string page = serializer.Serialize(gateway.metrics().registry()->Collect()) +
                     serializer.Serialize(EngineState(gateway).Collect()) +
                     serializer.Serialize(process_metrics()) +
                     serializer.Serialize(scrapes_->registry.Collect());
  scrapes_->count.Increment();
  scrapes_->bytes.Increment(static_cast<double>(page.size()));
  scrapes_->times.Observe(to_seconds(Clock::real().now() - start) * 1e6);
  return page;
}

}  // namespace fuseline
