#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <atomic>
#include <cmath>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace fuseline {
namespace {

using prometheus::Counter;
using prometheus::Histogram;
using prometheus::Labels;

constexpr size_t kMethods = static_cast<size_t>(Method::kDecode) + 1;
constexpr size_t kProtocols = static_cast<size_t>(Protocol::kCohere) + 1;
constexpr size_t kCodes = static_cast<size_t>(Code::kInternal) + 1;

// 1, 2 and 5 times each power of ten from 10^first, up to 10^last.
Histogram::BucketBoundaries decades(int first, int last) {
  Histogram::BucketBoundaries bounds;
  // Dividing by an exact power gives the double that prints as the round number.
  const auto scaled = [](double step, int power) {
    return power < 0 ? step / std::pow(10.0, -power) : step * std::pow(10.0, power);
  };
  for (int power = first; power < last; ++power) {
    for (const double step : {1.0, 2.0, 5.0}) bounds.push_back(scaled(step, power));
  }
  bounds.push_back(scaled(1, last));
  return bounds;
}

Histogram::BucketBoundaries powers_of_two(int first, int last) {
  Histogram::BucketBoundaries bounds;
  for (int power = first; power <= last; ++power) bounds.push_back(std::ldexp(1.0, power));
  return bounds;
}

// Adds series that share their labels. The registry merges families of one name.
struct Maker {
  prometheus::Registry* registry;
  Labels labels;

  Counter* counter(const std::string& name, const std::string& help) const {
    return &prometheus::BuildCounter().Name(name).Help(help).Register(*registry).Add(labels);
  }
  void constant(const std::string& name, const std::string& help, double value) const {
    prometheus::BuildGauge().Name(name).Help(help).Register(*registry).Add(labels, value);
  }
  Histogram* histogram(const std::string& name, const std::string& help,
                       const Histogram::BucketBoundaries& bounds = decades(-5, 2)) const {
    return &prometheus::BuildHistogram().Name(name).Help(help).Register(*registry).Add(labels, bounds);
  }
};

struct SuccessSeries {
  explicit SuccessSeries(const Maker& make)
      : inputs(make.counter("fuseline_inputs_total", "Inputs of successful calls.")),
        tokens(make.counter("fuseline_tokens_total", "Tokens of successful calls.")),
        truncated(
            make.counter("fuseline_truncated_inputs_total", "Inputs of successful calls that were cut.")),
        preprocess(
            make.histogram("fuseline_preprocess_duration_seconds",
                           "Time from a call's admission until its inputs were tokenised or decoded.")),
        queue(make.histogram("fuseline_queue_duration_seconds", "Time that a call waited for a device.")),
        compute(make.histogram("fuseline_compute_duration_seconds",
                               "Time from the start of a call's first batch to the end of its last.")),
        total(make.histogram("fuseline_call_duration_seconds", "Total time of a successful call.")) {}

  void record(const Reply& reply) const {
    double token_count = 0;
    double cut = 0;
    for (const InputSummary& input : reply.inputs) {
      token_count += input.tokens;
      cut += input.truncated ? 1 : 0;
    }
    inputs->Increment(static_cast<double>(reply.inputs.size()));
    tokens->Increment(token_count);
    truncated->Increment(cut);
    preprocess->Observe(to_seconds(reply.timings.preprocess));
    queue->Observe(to_seconds(reply.timings.queue));
    compute->Observe(to_seconds(reply.timings.compute));
    total->Observe(to_seconds(reply.timings.total));
  }

  Counter *inputs, *tokens, *truncated;
  Histogram *preprocess, *queue, *compute, *total;
};

// A counter for each status, made when it is first asked for.
struct StatusCounters {
  Counter& of(Code code) {
    std::atomic<Counter*>& slot = by_code.at(static_cast<size_t>(code));
    if (slot == nullptr) {
      // Two threads that race here are given the same series.
      Maker with_status = make;
      with_status.labels["status"] = code_name(code);
      slot = with_status.counter(name, help);
    }
    return *slot;
  }

  Maker make;
  const char* name;
  const char* help;
  std::array<std::atomic<Counter*>, kCodes> by_code{};
};

// The calls of one method to one model.
struct CallSeries {
  explicit CallSeries(const Maker& make) : calls{make, "fuseline_calls_total", "Calls that have ended."} {}

  StatusCounters calls;
  std::optional<SuccessSeries> success;  // Absent if the model does not serve the method.
};

struct KernelSeries {
  explicit KernelSeries(const Maker& make)
      : duration(make.histogram("fuseline_kernel_duration_seconds",
                                "Device time of a kernel's sampled launches.", decades(-6, 0))),
        flops(make.counter("fuseline_kernel_flops_total",
                           "Floating-point operations of the sampled launches.")),
        bytes(make.counter("fuseline_kernel_bytes_total", "Least memory traffic of the sampled launches.")) {}

  Histogram* duration;
  Counter *flops, *bytes;
};

struct GenerationSeries {
  explicit GenerationSeries(const Maker& make)
      : tokens(make.counter("fuseline_generated_tokens_total", "Tokens that were generated.")),
        first(make.histogram("fuseline_time_to_first_token_seconds",
                             "Time from a call's arrival to an input's first token.")),
        later(make.histogram("fuseline_time_between_tokens_seconds",
                             "Time from one token of an input to its next.")) {}

  void record(const TokenTimes& times) const {
    tokens->Increment(static_cast<double>(times.first.size() + times.later.size()));
    for (const double seconds : times.first) first->Observe(seconds);
    for (const double seconds : times.later) later->Observe(seconds);
  }

  Counter* tokens;
  Histogram *first, *later;
};

struct BatchSeries {
  explicit BatchSeries(const Maker& make)
      : make(make),
        inputs(make.histogram("fuseline_batch_inputs", "Inputs in a batch.", powers_of_two(0, 12))),
        tokens(make.histogram("fuseline_batch_tokens", "Tokens in a batch.", powers_of_two(4, 18))),
        duration(make.histogram("fuseline_batch_duration_seconds", "Device time of a batch.")) {}

  void record(const BatchReport& report) {
    inputs->Observe(report.sequences);
    tokens->Observe(report.tokens);
    duration->Observe(report.device_seconds);
    if (generation && report.generated != nullptr) generation->record(*report.generated);
    if (report.kernels.empty()) return;

    const std::scoped_lock lock(mutex);
    for (const KernelTime& launch : report.kernels) {
      auto kernel = kernels.find(launch.name);
      if (kernel == kernels.end()) {
        Maker with_kernel = make;
        with_kernel.labels["kernel"] = launch.name;
        kernel = kernels.emplace(launch.name, KernelSeries(with_kernel)).first;
      }
      kernel->second.duration->Observe(launch.seconds);
      kernel->second.flops->Increment(launch.work.flops);
      kernel->second.bytes->Increment(launch.work.bytes);
    }
  }

  Maker make;
  Histogram *inputs, *tokens, *duration;
  std::optional<GenerationSeries> generation;
  std::mutex mutex;  // Guards `kernels`.
  std::map<std::string, KernelSeries, std::less<>> kernels;
};

void add_plan(prometheus::Registry* registry, const ModelInfo& model) {
  for (const PassSummary& pass : model.plan) {
    Maker make{registry, {{"model", model.name}, {"modality", std::string(modality_name(pass.modality))}}};
    make.constant("fuseline_plan_mean_cosine", "Mean cosine of the samples in 8 bits to the same without.",
                  pass.accuracy.mean);
    make.constant("fuseline_plan_least_cosine", "The least of those cosines.", pass.accuracy.least);
    make.constant("fuseline_plan_work_ratio", "Share of the matrix products' arithmetic that is in 8 bits.",
                  pass.share);
    for (const std::string& layer : pass.kept) {
      make.labels["layer"] = layer;
      make.constant("fuseline_plan_kept_layer_info", "1 for each layer that is kept out of 8 bits.", 1);
    }
  }
}

struct Tally {
  void add_call(const Reply& reply) {
    const auto now = std::chrono::system_clock::now();
    const std::scoped_lock lock(mutex);
    totals.last_call = now;
    if (!reply.status.ok()) {
      ++totals.failures;
      totals.failure_time += reply.timings.total;
      return;
    }
    ++totals.successes;
    totals.inputs += std::ssize(reply.inputs);
    for (const auto stage : {&Timings::preprocess, &Timings::queue, &Timings::compute, &Timings::total}) {
      totals.success_times.*stage += reply.timings.*stage;
    }
  }

  void add_batch() {
    const std::scoped_lock lock(mutex);
    ++totals.batches;
  }

  std::mutex mutex;
  ModelTotals totals;
};

bool serves(const ModelInfo& model, Method method) {
  constexpr std::array kTasks = {Task::kEmbed,    Task::kRerank,      Task::kClassify,     Task::kTag,
                                 Task::kGenerate, Task::kEncodeImage, Task::kDecodeLatents};
  return static_cast<size_t>(method) < kTasks.size() ? model.serves(kTasks.at(static_cast<size_t>(method)))
                                                     : model.takes_text;
}

}  // namespace

std::string_view method_name(Method method) {
  constexpr std::array<std::string_view, kMethods> kNames = {
      "embed",        "rerank",         "classify", "tag",   "generate",
      "encode_image", "decode_latents", "tokenize", "decode"};
  return kNames.at(static_cast<size_t>(method));
}

std::string_view protocol_name(Protocol protocol) {
  constexpr std::array<std::string_view, kProtocols> kNames = {
      "native_grpc", "native_http", "kserve_grpc", "tei_grpc", "tei_http", "openai", "cohere"};
  return kNames.at(static_cast<size_t>(protocol));
}

class Metrics::Series {
 public:
  void add_protocols() {
    for (size_t i = 0; i < kProtocols * kMethods; ++i) {
      const Labels labels = {{"protocol", std::string(protocol_name(static_cast<Protocol>(i / kMethods)))},
                             {"method", std::string(method_name(static_cast<Method>(i % kMethods)))}};
      protocols.emplace_back(Maker{registry.get(), labels}, "fuseline_protocol_calls_total",
                             "Calls that have ended, by the protocol that they came by.");
    }
  }

  // `model` is null for the calls that reached none.
  void add_calls(const ModelInfo* model) {
    for (size_t i = 0; i < kMethods; ++i) {
      const auto method = static_cast<Method>(i);
      const Labels labels = {{"model", model != nullptr ? model->name : ""},
                             {"method", std::string(method_name(method))}};
      CallSeries& series = calls.emplace_back(Maker{registry.get(), labels});
      if (model == nullptr || !serves(*model, method)) continue;
      series.success.emplace(series.calls.make);
      // rate() misses the first event of a series that appears with it.
      for (const Code code :
           {Code::kOk, Code::kInvalidArgument, Code::kResourceExhausted, Code::kDeadlineExceeded,
            Code::kCancelled, Code::kUnavailable, Code::kInternal}) {
        series.calls.of(code);
      }
    }
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  std::deque<CallSeries> calls;          // [1 + models, methods]
  std::deque<StatusCounters> protocols;  // [protocols, methods]
  std::deque<BatchSeries> batches;       // [models]
  std::deque<Tally> tallies;             // [models]
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {
  series_->add_calls(nullptr);
  series_->add_protocols();
}

Metrics::~Metrics() = default;

void Metrics::set_models(std::span<const ModelInfo* const> models) {
  for (const ModelInfo* model : models) {
    series_->add_calls(model);
    add_plan(series_->registry.get(), *model);
    series_->tallies.emplace_back();
    BatchSeries& batches =
        series_->batches.emplace_back(Maker{series_->registry.get(), {{"model", model->name}}});
    if (model->serves(Task::kGenerate)) batches.generation.emplace(batches.make);
  }
}

void Metrics::record_call(Method method, const Reply& reply, Protocol protocol) {
  const size_t row = reply.model != nullptr ? reply.model->index + 1 : 0;
  CallSeries& series = series_->calls.at(row * kMethods + static_cast<size_t>(method));
  series.calls.of(reply.status.code).Increment();
  series_->protocols.at(static_cast<size_t>(protocol) * kMethods + static_cast<size_t>(method))
      .of(reply.status.code)
      .Increment();
  if (reply.status.ok() && series.success) series.success->record(reply);
  if (reply.model != nullptr && method < Method::kTokenize) series_->tallies.at(row - 1).add_call(reply);
}

void Metrics::record_batch(const BatchReport& report) {
  series_->batches.at(report.model->index).record(report);
  series_->tallies.at(report.model->index).add_batch();
}

ModelTotals Metrics::totals(const ModelInfo& model) const {
  Tally& tally = series_->tallies.at(model.index);
  const std::scoped_lock lock(tally.mutex);
  return tally.totals;
}

std::shared_ptr<prometheus::Collectable> Metrics::registry() const { return series_->registry; }

}  // namespace fuseline
