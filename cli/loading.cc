#include "cli/loading.h"

#include <set>

#include "cli/commands.h"
#include "cli/tei.h"

namespace fuseline {
namespace {

void note(std::string_view message) { write_log(LogLevel::kInfo, message); }

std::string work_of(const ModelInfo& model) {
  switch (model.tasks.front()) {
    case Task::kEmbed:
      return text("embeds in {} dimensions, with {} pooling", model.dimensions, model.pooling);
    case Task::kClassify:
      return text("classifies into {} labels", model.width);
    case Task::kTag:
      return text("tags with {} labels", model.width);
    case Task::kGenerate:
      return text("generates up to {} tokens for each of {} inputs at once", model.max_new_tokens,
                  model.kv_cache_slots);
    case Task::kEncodeImage:
    case Task::kDecodeLatents:
      return text("turns images of up to {} pixels into latents of {} channels, and back",
                  model.max_image_pixels, model.latent_channels);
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
      {.name = served.spec.name, .folder = folder.path, .id = served.spec.full_id(), .commit = folder.commit},
      served.as_tei ? as_tei_reads(folder.path, settings.tei, served.options) : served.options,
      {.note = note,
       .warn = [](std::string_view message) { write_log(LogLevel::kWarning, message); },
       .stop = stop});
  note(text("loaded {} in {:.2f} s: {} in {}; {}; at most {} tokens an input and {} a batch", model.name,
            to_seconds(Clock::real().now() - start), model.architecture, model.precision_name(),
            work_of(model), model.max_input_tokens, model.max_batch_tokens));
}

}  // namespace

void check_names(const std::vector<ServedModel>& models) {
  std::set<std::string_view> names;
  for (const ServedModel& model : models) {
    if (!names.insert(model.spec.name).second) {
      fail(Code::kInvalidArgument, "two models are named \"{}\"; give one another name with NAME=MODEL",
           model.spec.name);
    }
  }
}

void load_models(Engine& engine, const Settings& settings, const std::stop_token& stop) {
  for (const ServedModel& model : settings.models) {
    try {
      load(engine, model, settings, stop);
    } catch (const Error& error) {
      if (error.code() != Code::kCancelled) throw;
    }
    if (stop.stop_requested()) return;
  }
  if (const std::string decoding = engine.image_decoding(); !decoding.empty()) note(decoding);
}

}  // namespace fuseline
