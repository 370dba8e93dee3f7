// Texts, pairs and token ids to tokens: prompts, length limits and the checks that keep foreign ids off a
// device.
#pragma once

#include "engine/call_state.h"

namespace fuseline {

// Input `index` of the call, as ids that lie inside the model's tables and limit. Throws kInvalidArgument.
Encoding encode_for_model(const Call& call, size_t index);

// The same for `Engine::tokenize`: with details, and whole unless the call truncates.
Encoding encode_for_caller(const Call& call, size_t index, const TokenizeOptions& options);

}  // namespace fuseline
