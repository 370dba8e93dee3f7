#include "quantize/planner.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/status.h"
#include "quantize/search.h"
#include "quantize/smoothing.h"

namespace fuseline {
namespace {

constexpr int kBatchRows = 512;  // Every layer's input comes back in fp32: 130 MB for BERT-base.
constexpr int kEstimateRows = 1024;
constexpr size_t kLeastEstimateSamples = 4;

// The first samples: at least `least`, and then as many as have at most `rows`.
std::span<const Sample> first_rows(std::span<const Sample> samples, int rows, size_t least) {
  size_t count = 0;
  for (; count < samples.size(); ++count) {
    rows -= samples[count].rows;
    if (rows < 0 && count >= least) break;
  }
  return samples.first(count);
}

class Runner {
 public:
  Runner(Backend& backend, const PlannerOptions& options) : backend_(backend), options_(options) {}

  void run(const Pass& pass, std::span<const Sample> samples,
           const std::function<void(std::span<const Sample>, const BatchResult&)>& take) const {
    const int rows = std::max(kBatchRows, std::ranges::max_element(samples, {}, &Sample::rows)->rows);
    const int sequences = rows / std::ranges::min_element(samples, {}, &Sample::rows)->rows;
    const auto* resize = std::get_if<Resize>(&pass.steps().front().op);
    ImageView image;
    if (resize != nullptr) image = {.width = resize->width, .height = resize->height, .resized = true};
    const std::unique_ptr<Program> program =
        backend_.prepare(pass, options_.precision,
                         {.tokens = rows, .sequences = sequences, .image_bytes = sequences * image.bytes()});

    while (!samples.empty()) {
      if (options_.stop.stop_requested()) fail(Code::kCancelled, "calibration was stopped");
      const std::span<const Sample> part = first_rows(samples, rows, 1);
      std::vector<Sequence> batch;
      for (const Sample& sample : part) {
        image.pixels = sample.pixels.data();
        batch.push_back({.length = sample.rows,
                         .ids = sample.ids,
                         .type_ids = sample.type_ids,
                         .image = image,
                         .prompt_rows = sample.prompt_rows});
      }
      backend_.submit(*program, {.sequences = batch});
      take(part, backend_.wait());
      samples = samples.subspan(part.size());
    }
  }

  Results results(const Pass& pass, std::span<const Sample> samples) const {
    const Value shape = pass.outputs().front();
    Results results;
    run(pass, samples, [&](std::span<const Sample> part, const BatchResult& batch) {
      const float* next = batch.outputs.front().data();
      for (const Sample& sample : part) {
        const int values = shape.columns * (shape.rows == Rows::kTokens ? sample.rows : 1);
        results.emplace_back(next, next + values);
        next += values;
      }
    });
    return results;
  }

 private:
  Backend& backend_;
  const PlannerOptions& options_;
};

const Linear& linear_of(const Pass& pass, const ByteLayer& layer) {
  return std::get<Linear>(pass.steps()[layer.step].op);
}

std::vector<Quantization> calibrate(const Pass& pass, std::span<const ByteLayer> layers,
                                    std::span<const Sample> samples, const Runner& runner,
                                    const PlannerOptions& options) {
  Pass watched = pass;
  std::vector<ColumnStatistics> inputs;
  for (const ByteLayer& layer : layers) {
    const Value input = linear_of(pass, layer).in;
    watched.output(input);
    inputs.emplace_back(input.columns);
  }
  runner.run(watched, samples, [&](std::span<const Sample>, const BatchResult& batch) {
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i].add(batch.outputs[pass.outputs().size() + i]);
  });

  std::vector<Quantization> smoothed;
  for (size_t i = 0; i < layers.size(); ++i) {
    if (!inputs[i].finite()) {
      fail(Code::kDataLoss, "even in {}, the samples give layer {} numbers that are not finite: {}",
           dtype_name(options.precision), layers[i].name,
           options.precision == DType::kF16 ? "the weights are damaged, or they need --precision bf16"
                                            : "the weights are damaged");
    }
    smoothed.push_back(smooth(linear_of(pass, layers[i]), inputs[i], options.type,
                              scales_for(pass, layers[i].step, options.type)));
  }
  return smoothed;
}

}  // namespace

PassPlan plan_layers(const Model& model, Modality modality, const Samples& samples, Backend& backend,
                     const PlannerOptions& options) {
  const Pass& pass = modality == Modality::kText ? model.text->pass : model.image->pass;
  const std::vector<ByteLayer> layers = byte_layers(pass);
  const Runner runner(backend, options);
  const std::vector<Quantization> smoothed = calibrate(pass, layers, samples.statistics, runner, options);
  const Measure measure(
      {model.output, pass.outputs().front().columns, model.scoring, model.sparse_logarithms},
      runner.results(pass, samples.checks));

  const auto try_on = [&](std::span<const Sample> some, const Selection& selection) {
    Pass trial = pass;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (selection[i]) trial.quantize(layers[i].step, smoothed[i]);
    }
    return measure(runner.results(trial, some));
  };
  const std::span<const Sample> few = first_rows(samples.checks, kEstimateRows, kLeastEstimateSamples);
  const Choice choice =
      choose_layers(layers, options.min_cosine,
                    {.estimate = [&](const Selection& selection) { return 1 - try_on(few, selection).mean; },
                     .check = [&](const Selection& selection) { return try_on(samples.checks, selection); }});

  PassPlan plan{.summary = {.modality = modality, .share = choice.share, .accuracy = choice.accuracy}};
  for (size_t i = 0; i < layers.size(); ++i) {
    if (choice.selection[i]) {
      plan.layers.push_back({layers[i].name, smoothed[i]});
    } else {
      plan.summary.kept.push_back(layers[i].name);
    }
  }
  plan.summary.layers = static_cast<int>(plan.layers.size());
  return plan;
}

}  // namespace fuseline
