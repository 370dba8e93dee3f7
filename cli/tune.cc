#include <algorithm>
#include <set>

#include "base/ascii.h"
#include "bench/standard_models.h"
#include "cli/commands.h"
#include "cli/device_work.h"
#include "cli/tuning_file.h"
#include "kernels/tuning/tuner.h"
#include "models/model.h"
#include "models/precision.h"
#include "quantize/layers.h"

namespace fuseline {
namespace {

using tuning::Workload;

// What `--precision` may mean on some GPU. The device itself is opened only in the tuner's child process.
const DeviceInfo& any_gpu() {
  static const DeviceInfo gpu = {.id = "a GPU",
                                 .precisions = {DType::kF16, DType::kBF16},
                                 .byte_types = {ByteType::kInt8, ByteType::kFp8}};
  return gpu;
}

Workload in_16_bits(std::string name, Pass pass, const ModelOptions& options, DType range = DType::kF32) {
  choose_precision(options.precision, any_gpu());
  return {std::move(name), std::move(pass),
          [typed = options.precision, range](const DeviceInfo& device) {
            return choose_precision(typed, device, range);
          },
          options.max_batch_tokens};
}

Workload in_8_bits(Workload workload, ByteType type) {
  workload.name += text(" {}", byte_type_name(type));
  Pass& pass = workload.pass;
  for (const ByteLayer& layer : byte_layers(pass)) {
    const std::vector<float> ones(std::get<Linear>(pass.steps()[layer.step].op).in.columns, 1);
    pass.quantize(layer.step, {type, scales_for(pass, layer.step, type), ones, ones});
  }
  return workload;
}

void add_autoencoder(const Autoencoder& model, const ModelOptions& options, DType range,
                     std::vector<Workload>& workloads) {
  for (const Pass& pass : {model.decode, model.encode})
    tuning::add_convolutions(in_16_bits("", pass, options, range), workloads);
}

// With no --precision, in every type. Models with the same products share their 8-bit entries.
std::vector<Workload> standard_workloads(const ModelOptions& options) {
  std::vector<Workload> workloads;
  std::vector<Workload> distinct;
  std::set<std::pair<int, int>> shapes;
  for (const auto& [name, pass] : standard_passes()) {
    workloads.push_back(in_16_bits(name, pass, options));
    const size_t known = shapes.size();
    for (const ByteLayer& layer : byte_layers(pass)) {
      const Step& step = pass.steps()[layer.step];
      shapes.emplace(step.reads().front().columns, step.out.columns);
    }
    if (shapes.size() > known) distinct.push_back(workloads.back());
  }
  for (const ByteType type : any_gpu().byte_types) {
    if (ascii_lower(options.precision) != "auto" && choose_byte_type(options.precision, any_gpu()) != type)
      continue;
    for (const Workload& workload : distinct) workloads.push_back(in_8_bits(workload, type));
  }
  add_autoencoder(standard_autoencoder(), options, DType::kBF16, workloads);
  return workloads;
}

// An 8-bit model keeps some layers in 16 bits, so it needs both.
std::vector<Workload> named_workloads(const Settings& settings) {
  std::vector<Workload> workloads;
  for (const auto& [spec, options, as_tei] : settings.models) {
    const Model model =
        read_model(fetch_with_progress(spec, settings, {}).path, {.pooling = options.pooling});
    const auto add = [&](std::string_view part, const Pass& pass) {
      const std::string name = model.text && model.image ? text("{} {}", spec.name, part) : spec.name;
      workloads.push_back(in_16_bits(name, pass, options, model.range));
      if (const auto type = choose_byte_type(options.precision, any_gpu()))
        workloads.push_back(in_8_bits(workloads.back(), *type));
    };
    if (model.text) add("texts", model.text->pass);
    if (model.image) add("images", model.image->pass);
    if (model.autoencoder) add_autoencoder(*model.autoencoder, options, model.range, workloads);
  }
  return workloads;
}

// Of the bins that hold `length`, or of all for 0.
std::string describe_scores(const std::vector<tuning::RuleScore>& scores, int length) {
  double sum = 0;
  double worst = 1;
  int count = 0;
  for (const auto& [first, last, ratio] : scores) {
    if (length != 0 && (length < first || length > last)) continue;
    sum += ratio;
    worst = std::max(worst, ratio);
    ++count;
  }
  return count == 0 ? "" : text("{:5.1f}%{:7.1f}%", 100 * (sum / count - 1), 100 * (worst - 1));
}

void print_scores(const tuning::Tuned& tuned) {
  print_line("\nHow much longer the cost rule's choices take than the tuned ones:");
  print_line(text("{:14}{:>14}{:>20}\n{:14}{:>14}{:>20}", "", "a kernel", "a pass", "tokens", "mean   worst",
                  "mean   worst"));
  for (const int length : {0, 1, 127, 129, 4097}) {
    const std::string kernels = describe_scores(tuned.kernels, length);
    if (kernels.empty()) continue;
    print_line(text("{:14}{:>14}{:>20}", length == 0 ? "any" : text("{}", length), kernels,
                    describe_scores(tuned.passes, length)));
  }
}

}  // namespace

int tune(const Settings& settings) {
  const std::filesystem::path& file = settings.tuning.file;
  if (file.empty()) fail(Code::kInvalidArgument, "--tuning must name the file to write; or leave it out");
  require_writable_tuning(file);
  const std::vector<Workload> workloads =
      settings.models.empty() ? standard_workloads(settings.model) : named_workloads(settings);

  const TimePoint start = Clock::real().now();
  const tuning::Tuned tuned = tuning::tune(
      workloads, {.open = only_device(settings), .backend = backend_options(settings), .note = print_line});
  if (tuned.database.sections.empty())
    fail(Code::kUnsupported, "nothing was tuned, so {} is as it was", file.string());
  add_to_tuning(file, tuned.database);
  print_scores(tuned);
  print_line(text("\nWrote {} choices to {} in {:.0f} s, and dropped {} candidates.", tuned.kernels.size(),
                  file.string(), to_seconds(Clock::real().now() - start), tuned.dropped));
  return tuned.failed > 0 ? 1 : 0;
}

}  // namespace fuseline
