#include "engine/quantizer.h"

#include <map>

#include "engine/footprint.h"
#include "engine/samples.h"
#include "quantize/digest.h"

namespace fuseline {
namespace {

class Quantizer {
 public:
  Quantizer(const Model& model, const LoadedModel& loaded, const QuantizeOptions& options,
            const Device& device, const EngineOptions& engine, const LoadWatcher& watcher)
      : model_(model),
        loaded_(loaded),
        options_(options),
        device_(device),
        engine_(engine),
        watcher_(watcher),
        name_(loaded.info.name),
        type_(*loaded.info.byte_type),
        fingerprint_(fingerprint(model)) {}

  Plan plan() const {
    const std::filesystem::path& pinned = options_.plan;
    if (pinned.empty()) return cached_or_new();
    if (is_present(pinned)) return read_pinned();
    watcher_.warn(text("--plan {} does not exist yet, so it is made now", pinned.string()));
    Plan plan = cached_or_new();
    write_plan(plan, pinned);
    return plan;
  }

 private:
  using SampleSets = std::map<Modality, GatheredSamples>;

  // A broken link counts.
  static bool is_present(const std::filesystem::path& file) {
    std::error_code ignored;
    return std::filesystem::symlink_status(file, ignored).type() != std::filesystem::file_type::not_found;
  }

  Plan read_pinned() const {
    const std::string file = options_.plan.string();
    Plan plan = read_plan(file);
    if (plan.fingerprint != fingerprint_) {
      fail(Code::kInvalidArgument,
           "--plan {} was made for {}, whose weights or settings are not this model's (fingerprint {}, not "
           "{}); "
           "name this model's plan, or a file that does not exist yet",
           file, plan.model, plan.fingerprint, fingerprint_);
    }
    if (plan.type != type_) {
      fail(Code::kInvalidArgument, "--plan {} is for --precision {}, not {}", file, byte_type_name(plan.type),
           byte_type_name(type_));
    }
    for (const PassPlan& pass : plan.passes) {
      if (pass.summary.accuracy.mean < options_.min_cosine) {
        fail(Code::kInvalidArgument,
             "--plan {} has a mean cosine of {:.6f}, below --min-cosine {}; lower that, or make another plan",
             file, pass.summary.accuracy.mean, options_.min_cosine);
      }
    }
    watcher_.note(text("{}: using the pinned plan {}{}", name_, file,
                       options_.calibration.empty() ? "" : ", so --calibration is not read"));
    return plan;
  }

  Plan cached_or_new() const {
    const SampleSets samples = gather();
    if (engine_.plan_cache.empty()) return make(samples);
    const std::filesystem::path file = engine_.plan_cache / cache_name(samples);
    try {
      if (is_present(file)) return read_cached(file);
    } catch (const Error& error) {
      watcher_.warn(text("{}: passing over the cached plan: {}", name_, error.what()));
    }
    Plan plan = make(samples);
    try {
      write_plan(plan, file);
      watcher_.note(text("{}: the plan is cached as {}", name_, file.string()));
    } catch (const Error& error) {
      watcher_.warn(
          text("{}: the next start must calibrate again: {}; set --plan-cache to a folder that you can "
               "write to",
               name_, error.what()));
    }
    return plan;
  }

  Plan read_cached(const std::filesystem::path& file) const {
    Plan plan = read_plan(file);
    if (plan.fingerprint != fingerprint_ || plan.type != type_)
      fail(Code::kDataLoss, "{} is one for {} in {}", file.string(), plan.model, byte_type_name(plan.type));
    watcher_.note(text("{}: using the cached plan {}", name_, file.string()));
    return plan;
  }

  SampleSets gather() const {
    const bool given = !options_.calibration.empty();
    const SampleFiles files = given ? find_sample_files(options_.calibration) : SampleFiles();
    SampleSets sets;
    int own = 0;
    for (const Modality modality : {Modality::kText, Modality::kImage}) {
      if (!loaded_.passes[static_cast<size_t>(modality)]) continue;
      sets[modality] = gather_samples(loaded_, modality, files, engine_.images, watcher_.warn);
      own += sets[modality].own;
    }
    if (given && own == 0) {
      constexpr std::string_view kTexts = "texts (a file of them, or a folder of .txt, .csv or .jsonl files)";
      constexpr std::string_view kImages = "images (a folder of .jpg, .png or .webp files)";
      fail(Code::kInvalidArgument, "--calibration {} holds no {}{}{}", options_.calibration.string(),
           model_.text ? kTexts : "", sets.size() > 1 ? " and no " : "", model_.image ? kImages : "");
    }
    return sets;
  }

  // The samples' tokens stand for the tokenizer, the prompts and the length limit too.
  std::string cache_name(const SampleSets& sets) const {
    Digest key;
    key.add(kPlannerVersion, fingerprint_, loaded_.info.precision, options_.min_cosine);
    key.add(model_.output, model_.scoring, model_.sparse_logarithms);
    for (const auto& [modality, set] : sets) {
      for (const std::vector<Sample>* half : {&set.samples.statistics, &set.samples.checks}) {
        key.add(half->size());
        for (const Sample& sample : *half)
          key.add(sample.ids, sample.type_ids, sample.prompt_rows, sample.pixels);
      }
    }
    return text("{}-{}.json", byte_type_name(type_), key.hex());
  }

  Plan make(const SampleSets& sets) const {
    BackendOptions options = engine_.backend();
    options.deterministic = true;
    const std::unique_ptr<Backend> backend = engine_.open(device_, options);
    Plan plan{.type = type_, .model = name_, .fingerprint = fingerprint_};
    for (const auto& [modality, set] : sets) {
      if (!is_gpu(device_.kind)) {
        const Pass& plain =
            modality == Modality::kText ? model_.text.value().pass : model_.image.value().pass;
        require_host_memory(plain, loaded_.pass(modality), [](std::string_view) {});  // Samples are short.
      }
      const auto count = std::ssize(set.samples.statistics) + std::ssize(set.samples.checks);
      watcher_.note(text("{}: calibrating {} on {} {}s: {} of yours and {} built in", name_,
                         byte_type_name(type_), count, modality_name(modality), set.own, count - set.own));
      plan.passes.push_back(plan_layers(model_, modality, set.samples, *backend,
                                        {type_, loaded_.info.precision, options_.min_cosine, watcher_.stop}));
      require_limit(plan.passes.back().summary);
    }
    return plan;
  }

  void require_limit(const PassSummary& pass) const {
    if (pass.accuracy.meets(options_.min_cosine)) return;
    fail(
        Code::kUnsupported,
        "no {} plan meets --min-cosine {}: even with only {:.0f}% of the work in 8 bits, its {}s have a mean "
        "cosine of {:.6f} ± {:.6f} to {}; lower --min-cosine, or use --precision {}",
        byte_type_name(type_), options_.min_cosine, 100 * pass.share, modality_name(pass.modality),
        pass.accuracy.mean, 2 * pass.accuracy.standard_error, dtype_name(loaded_.info.precision),
        type_ == ByteType::kFp8 ? "int8 or auto" : "auto");
  }

  const Model& model_;
  const LoadedModel& loaded_;
  const QuantizeOptions& options_;
  const Device& device_;
  const EngineOptions& engine_;
  const LoadWatcher& watcher_;
  const std::string& name_;
  ByteType type_;
  std::string fingerprint_;
};

std::string describe_plan(const PassSummary& pass, const ModelInfo& model) {
  std::string kept;
  for (const std::string& name : pass.kept) kept += text("{}{}", kept.empty() ? "" : ", ", name);
  return text(
      "{}: {} of {} {} layers are in {}, with {:.1f}% of the work; mean cosine {:.5f} and least {:.5f} on "
      "{} other samples; kept in {}: {}",
      model.name, pass.layers, pass.layers + pass.kept.size(), modality_name(pass.modality),
      model.precision_name(), 100 * pass.share, pass.accuracy.mean, pass.accuracy.least,
      pass.accuracy.samples, dtype_name(model.precision), kept.empty() ? "none" : kept);
}

}  // namespace

void quantize_model(Model& model, LoadedModel& loaded, const QuantizeOptions& options, const Device& device,
                    const EngineOptions& engine, const LoadWatcher& watcher) {
  const Plan plan = Quantizer(model, loaded, options, device, engine, watcher).plan();
  apply_plan(plan, model);
  loaded.info.plan_id = plan.checksum();
  for (const PassPlan& pass : plan.passes) {
    loaded.info.plan.push_back(pass.summary);
    watcher.note(describe_plan(pass.summary, loaded.info));
  }
}

}  // namespace fuseline
