// A call of each task: what it asks of the model, and how its rows become a reply.
#pragma once

#include <memory>

#include "engine/call_state.h"

namespace fuseline {

std::shared_ptr<Call> make_call(Request request, const EmbedOptions& options, Callback<EmbedReply> done,
                                CallCounter& counter);
std::shared_ptr<Call> make_call(Request request, const ClassifyOptions& options, Callback<ClassifyReply> done,
                                CallCounter& counter);
std::shared_ptr<Call> make_call(Request request, const TokenizeOptions& options, Callback<TokenizeReply> done,
                                CallCounter& counter);

}  // namespace fuseline
