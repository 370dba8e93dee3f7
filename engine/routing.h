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

// The model that the call names or, if it names none, the only one that does `task` on its kinds of input. An
// absent task is tokenising, which every text model does. Throws kNotFound or kInvalidArgument, with the
// choices.
const LoadedModel& find_model(const LoadedModels& models, const Request& request, std::optional<Task> task);

// Throws kInvalidArgument unless the model does `task`.
void require_task(const ModelInfo& model, std::optional<Task> task);

// Whether the model takes images, if the input is one, and otherwise text.
bool takes_kind(const ModelInfo& model, const CallInput& input);

// The text of the call's prompt, or of the model's default one. Throws kInvalidArgument, with the choices.
std::string_view find_prompt(const ModelInfo& model, const Request& request);

}  // namespace fuseline
