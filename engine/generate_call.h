// Generate: an input runs once through the encoder, where it gets a slot of the KV cache, and then through a
// step for each token. Each step is an item of its own, so inputs join and leave between any two batches.
#pragma once

#include "engine/generation_feed.h"
#include "engine/tasks.h"

namespace fuseline {

class GenerateCall final : public TaskCall<GenerateOptions, GenerateReply> {
 public:
  // The executor that has an input's slot.
  struct Runner {
    Scheduler& scheduler;
    int in_flight = 1;  // How many steps it may start before it has seen the token of the first.
  };

  using TaskCall::TaskCall;

  // Both are for that executor alone, and queue the input's next step once it is due.
  // As it packs a batch of either pass:
  Sequence begin(const BatchEntry& entry, const Runner& runner);
  // After a step:
  void add_token(size_t index, int32_t token, TimePoint now, const Runner& runner, TokenTimes& times);

 private:
  struct Progress {
    HeldSlot slot;
    int queued = 0;  // Steps, each count including the next.
    int begun = 0;
    int ended = 0;
    bool finished = false;  // Later steps' tokens are dropped.
    TimePoint last_token;
  };

  PassKind first_pass(size_t /*index*/) const override { return PassKind::kSource; }
  void settle_options() override;
  int64_t result_bytes(size_t index) const override;
  void allocate() override;
  void fill(GenerateReply& reply) override { reply.outputs = options_.feed->take_rest(); }

  void queue_step(size_t index, const Runner& runner);

  std::vector<Progress> progress_;  // One an input.
};

}  // namespace fuseline
