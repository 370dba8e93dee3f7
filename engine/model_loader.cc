#include "engine/model_loader.h"

#include <initializer_list>
#include <set>

#include "engine/footprint.h"
#include "engine/quantizer.h"
#include "kernels/include/self_check.h"

namespace fuseline {
namespace {

class ModelLoader {
 public:
  ModelLoader(Model& model, LoadedModel& loaded, const LoadTarget& target, const LoadWatcher& watcher)
      : model_(model), loaded_(loaded), target_(target), watcher_(watcher) {}

  void load(const QuantizeOptions& quantize) {
    using enum PassKind;
    check_kernels({kText, kImage}, "its kernels");  // Before a calibration, whose plan would be kept.
    if (loaded_.info.byte_type) {
      quantize_model(model_, loaded_, quantize, target_.devices.front(), target_.options, watcher_);
      check_kernels({kText, kImage}, "its kernels");
    } else if (!quantize.calibration.empty()) {
      warn("--calibration is not read without --precision int8 or fp8");
    }
    check_kernels({kDecodeLatents}, "its kernels");
    prepare({kText, kImage, kEncodeImage, kDecodeLatents});
    if (model_.generator) prepare_generation(*model_.generator);
  }

 private:
  using Kinds = std::initializer_list<PassKind>;

  void warn(std::string_view message) const { watcher_.warn(text("{}: {}", loaded_.info.name, message)); }

  // Once for each untried architecture among the devices.
  void check_kernels(Kinds kinds, std::string_view which) const {
    if (std::ranges::none_of(kinds, [&](PassKind kind) { return find_pass(model_, kind) != nullptr; }))
      return;
    std::set<std::string> checked;
    for (size_t i = 0; i < target_.executors.size(); ++i) {
      const DeviceInfo& device = target_.executors[i]->device();
      if (!device.untried || !checked.insert(device.architecture).second) continue;
      const TimePoint start = Clock::real().now();
      const OpenBackend open = [&](const BackendOptions& how) {
        return target_.options.open(target_.devices[i], how);
      };
      for (const PassKind kind : kinds) {
        if (const Pass* pass = find_pass(model_, kind))
          check_kernels_for(*pass, loaded_.info.precision, open, target_.options.backend());
      }
      watcher_.note(text("{}: {} match the reference on {} ({}); the check took {:.1f} s", loaded_.info.name,
                         which, device.id, device.architecture, to_seconds(Clock::real().now() - start)));
    }
  }

  void prepare(Kinds kinds) {
    for (const auto& executor : target_.executors) {
      for (const PassKind kind : kinds) {
        const Pass* pass = find_pass(model_, kind);
        if (pass == nullptr) continue;
        LoadedPass& ready = *loaded_.passes.at(static_cast<size_t>(kind));
        if (executor->on_host())
          require_host_memory(*pass, ready, [this](std::string_view message) { warn(message); });
        ready.programs.push_back(executor->prepare(loaded_, ready, *pass));
      }
    }
  }

  // Where a device cannot run that, the model still embeds.
  void prepare_generation(const Generator& generator) try {
    if (target_.executors.front()->on_host())
      require_host_memory(loaded_.cache_shape, static_cast<int>(target_.executors.size()));
    for (const auto& executor : target_.executors)
      loaded_.caches.push_back(executor->reserve_cache(loaded_.cache_shape, loaded_.info.precision));
    check_kernels({PassKind::kStep}, "the kernels of its steps");
    prepare({PassKind::kSource, PassKind::kStep});

    std::string ignored;
    for (const std::string& key : generator.ignored_settings)
      ignored.append(ignored.empty() ? "" : ", ").append(key);
    if (!ignored.empty()) warn(text("decoding is greedy, and takes no notice of its files' {}", ignored));
  } catch (const Error& error) {
    if (error.code() != Code::kUnsupported) throw;
    warn(text("it only embeds here: {}", error.what()));
    loaded_.drop_generation();
  }

  Model& model_;
  LoadedModel& loaded_;
  const LoadTarget& target_;
  const LoadWatcher& watcher_;
};

std::string_view flags_for_memory(const Model& model) {
  if (model.autoencoder) return "--max-vae-pixels";
  return model.generator ? "--kv-cache-slots, --max-new-tokens, --max-batch-tokens or --max-input-tokens"
                         : "--max-batch-tokens or --max-input-tokens";
}

}  // namespace

std::unique_ptr<LoadedModel> load_model(const ModelSource& source, const ModelOptions& options,
                                        const LoadTarget& target, const LoadWatcher& watcher) {
  Model model;
  try {
    model = read_model(source.folder, {.pooling = options.pooling});
    const Executor& first = *target.executors.front();
    auto loaded = std::make_unique<LoadedModel>(source, options, model, first.device(), first.on_host());
    ModelLoader(model, *loaded, target, watcher).load(options.quantize);
    return loaded;
  } catch (...) {
    const Status status = current_status();
    if (status.code != Code::kResourceExhausted) throw;
    fail(status.code, "{}; free some memory, serve fewer or smaller models, or lower {}", status.message,
         flags_for_memory(model));
  }
}

}  // namespace fuseline
