// From the names in a call to a model and a prompt.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/call.h"
#include "engine/loaded_model.h"

namespace fuseline {

using LoadedModels = std::vector<std::unique_ptr<LoadedModel>>;

// The model that the call names or, if it names none, the only one that does `task` on its kind of input. An
// absent task is tokenising, which every text model does. Throws kNotFound or kInvalidArgument, with the
// choices.
const LoadedModel& find_model(const LoadedModels& models, const Request& request, std::optional<Task> task);

// Throws kInvalidArgument unless the model does `task`.
void require_task(const ModelInfo& model, std::optional<Task> task);

// The prompt's text; see `Request::prompt_name`. Throws kInvalidArgument, with the choices.
std::string_view find_prompt(const ModelInfo& model, std::optional<std::string_view> name);

}  // namespace fuseline
