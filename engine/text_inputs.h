// Texts, pairs and token ids to tokens: prompts, length limits and the checks that keep foreign ids off a
// device.
#pragma once

#include "engine/call_state.h"

namespace fuseline {

// Throws kInvalidArgument unless each of input `index`'s `ids` is from 0 to below `limit`. `what` names one.
void require_below(std::span<const int32_t> ids, int limit, std::string_view what, const Call& call,
                   size_t index);

// Input `index` of the call, as ids that lie inside the model's tables and limit. Throws kInvalidArgument.
// The offsets of `details` are those of the caller's own text.
Encoding encode_for_model(const Call& call, size_t index, bool details = false);

// The same for `Engine::tokenize`: with details, and whole unless the call truncates.
Encoding encode_for_caller(const Call& call, size_t index, const TokenizeOptions& options);

// The same for a text or a pair that no call brought. It has no ids if a call would be refused for it.
Encoding encode_sample(const LoadedModel& model, std::string_view prompt, const CallInput& input,
                       int most_tokens);

// How many tokens at the start of a text are the prompt's, if the model's pooling leaves those out; otherwise
// 0.
int unpooled_prompt_rows(const LoadedModel& model, std::string_view prompt);

}  // namespace fuseline
