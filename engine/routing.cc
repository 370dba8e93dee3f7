#include "engine/routing.h"

#include <algorithm>
#include <array>
#include <string>

namespace fuseline {
namespace {

bool does(const ModelInfo& model, std::optional<Task> task) {
  return task ? model.serves(*task) : model.takes_text;
}

std::string_view verb(std::optional<Task> task) {
  constexpr std::array<std::string_view, 7> kVerbs = {"embed",    "classify",      "rerank",        "tag",
                                                      "generate", "encode images", "decode latents"};
  return task ? kVerbs.at(static_cast<size_t>(*task)) : "tokenize";
}

// A caller's text for a message, which must stay short: cut, but not inside a character.
std::string shown(std::string_view name) {
  size_t size = std::min<size_t>(name.size(), 100);
  while (size > 0 && size < name.size() && (static_cast<uint8_t>(name[size]) & 0xC0) == 0x80) --size;
  return text("\"{}{}\"", name.substr(0, size), size < name.size() ? "..." : "");
}

void append(std::string& list, std::string_view name) { list.append(list.empty() ? "" : ", ").append(name); }

template <typename Filter>
std::string names_of(const LoadedModels& models, Filter filter) {
  std::string names;
  for (const auto& model : models) {
    if (filter(model)) append(names, model->info.name);
  }
  return names;
}

const LoadedModel& named_model(const LoadedModels& models, std::string_view name) {
  for (const auto field : {&ModelInfo::name, &ModelInfo::id}) {
    for (const auto& model : models) {
      if (model->info.*field == name) return *model;
    }
  }
  fail(Code::kNotFound, "no model is called {}; this server has {}", shown(name),
       names_of(models, [](const auto&) { return true; }));
}

}  // namespace

const LoadedModel& find_model(const LoadedModels& models, const Request& request, std::optional<Task> task) {
  if (!request.model.empty()) return named_model(models, request.model);

  const auto does_task = [&](const auto& model) { return does(model->info, task); };
  const auto could = [&](const auto& model) {
    const auto taken = [&](const CallInput& input) { return takes_kind(model->info, input); };
    return does_task(model) && std::ranges::all_of(request.inputs, taken);
  };
  // A reranker classifies too, but yields to a model that is there for that.
  const auto made_for_it = [&](const auto& model) {
    return could(model) && model->info.tasks.front() == task;
  };
  const bool has_specialist = std::ranges::any_of(models, made_for_it);
  const auto fits = [&](const auto& model) { return has_specialist ? made_for_it(model) : could(model); };
  if (std::ranges::count_if(models, fits) > 1) {
    fail(Code::kInvalidArgument, "the call names no model, and several can {}; name one of {}", verb(task),
         names_of(models, fits));
  }
  auto found = std::ranges::find_if(models, fits);
  // A model for the other kind of input goes on to say which input is wrong.
  if (found == models.end()) found = std::ranges::find_if(models, does_task);
  if (found == models.end()) {
    fail(Code::kNotFound, "no model here can {}; this server has {}", verb(task),
         names_of(models, [](const auto&) { return true; }));
  }
  return **found;
}

void require_task(const ModelInfo& model, std::optional<Task> task) {
  if (does(model, task)) return;
  std::string verbs;
  for (const Task served : model.tasks) verbs.append(verbs.empty() ? "" : " and ").append(verb(served));
  fail(Code::kInvalidArgument, "{} cannot {}; it can {}{}", model.name, verb(task), verbs,
       model.serves(Task::kEncodeImage) ? ""
       : !model.takes_images            ? " text"
       : model.takes_text               ? " text and images"
                                        : " images");
}

bool takes_kind(const ModelInfo& model, const CallInput& input) {
  if (std::holds_alternative<LatentInput>(input)) return model.serves(Task::kDecodeLatents);
  return is_image(input) ? model.takes_images : model.takes_text;
}

std::string_view find_prompt(const ModelInfo& model, const Request& request) {
  const bool named = !request.prompt_name.value_or("").empty();
  if (named && !request.prompt.value_or("").empty()) {
    fail(Code::kInvalidArgument, "the call has both a prompt and a prompt's name; send one of them");
  }
  if (request.prompt && !named) return model.takes_text ? *request.prompt : "";
  if (!request.prompt_name) return model.default_prompt;
  const std::string_view wanted = *request.prompt_name;
  if (wanted.empty()) return "";
  if (const auto found = model.prompts.find(wanted); found != model.prompts.end()) return found->second;

  std::string names;
  for (const auto& prompt : model.prompts) append(names, prompt.first);
  fail(Code::kInvalidArgument, "{} has no prompt called {}; {}", model.name, shown(wanted),
       names.empty() ? "it has none, so leave the name out" : "it has " + names);
}

}  // namespace fuseline
