#include "engine/generate_call.h"

#include <algorithm>

namespace fuseline {

void GenerateCall::settle_options() {
  const ModelInfo& info = model().info;
  int& count = options_.max_new_tokens;
  if (count < 0 || count > info.max_new_tokens) {
    fail(Code::kInvalidArgument,
         "max_new_tokens is {}, but {} makes from 1 to {}; ask for fewer, or raise --max-new-tokens", count,
         info.name, info.max_new_tokens);
  }
  if (count == 0) count = info.default_new_tokens;
}

int64_t GenerateCall::result_bytes(size_t /*index*/) const {
  constexpr int64_t kBytesAToken = 16;  // Its id and its text.
  return kBytesAToken * options_.max_new_tokens;
}

void GenerateCall::allocate() {
  allocate_inputs();
  progress_.resize(request().inputs.size());
  if (!options_.feed) options_.feed = std::make_shared<GenerationFeed>();
  options_.feed->open(model().info, model().reader().tokenizer, progress_.size());
}

// At most one waits, so that a batch never holds two steps of one input.
void GenerateCall::queue_step(size_t index, const Runner& runner) {
  Progress& own = progress_[index];
  if (own.finished || own.queued == options_.max_new_tokens) return;
  if (own.queued > own.begun || own.queued - own.ended >= runner.in_flight) return;
  ++own.queued;
  const Item item{.index = static_cast<int64_t>(index),
                  .amount = {.rows = 1, .sequences = 1},
                  .executor = own.slot.executor};
  runner.scheduler.enqueue(*this, model().pass(PassKind::kStep).queue, {&item, 1});
}

Sequence GenerateCall::begin(const BatchEntry& entry, const Runner& runner) {
  const size_t index = entry.item.index;
  Progress& own = progress_[index];
  if (entry.slot) own.slot = *entry.slot;
  Sequence next = entry.slot ? sequence(index) : Sequence{.length = 1, .place = own.begun++};
  next.slot = own.slot.index;
  queue_step(index, runner);
  return next;
}

void GenerateCall::add_token(size_t index, int32_t token, TimePoint now, const Runner& runner,
                             TokenTimes& times) {
  Progress& own = progress_[index];
  ++own.ended;
  if (!own.finished && token == kNoToken) {
    own.finished = true;
    runner.scheduler.cancel(*this, not_finite(index));
  } else if (!own.finished) {
    const FinishReason finish = std::ranges::count(model().end_ids, token) > 0 ? FinishReason::kStop
                                : own.ended == options_.max_new_tokens         ? FinishReason::kLength
                                                                               : FinishReason::kNone;
    own.finished = finish != FinishReason::kNone;
    const bool first = own.ended == 1;
    (first ? times.first : times.later).push_back(to_seconds(now - (first ? started() : own.last_token)));
    own.last_token = now;
    options_.feed->add(static_cast<int>(index), token, own.ended, finish, summaries_[index]);
  }
  queue_step(index, runner);
  if (own.finished && own.ended == own.queued) runner.scheduler.free_slot(*this, own.slot);
}

std::shared_ptr<Call> make_call(Request request, const GenerateOptions& options, Callback<GenerateReply> done,
                                CallCounter& counter) {
  return std::make_shared<GenerateCall>(std::move(request), options, std::move(done), counter);
}

}  // namespace fuseline
