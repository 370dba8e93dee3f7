// The launches for the ops of generation.
#include "kernels/gpu/host/cache.h"
#include "kernels/gpu/host/plan_ops.h"

namespace fuseline::gpu {
namespace {

const DeviceCache& cache_of(const Plan& plan) {
  return DeviceCache::from(plan.rules.capacity().cache, plan.type);
}

Seats seats_of(const Frame& frame) { return {frame.layout.seats(frame.batch), frame.rows(Rows::kTokens)}; }

}  // namespace

Enqueue plan_op(const Step& step, const StoreSource& op, const Placement& places, Plan& plan) {
  return [k = places.aligned(step, op.k), v = places.aligned(step, op.v),
          cache = cache_of(plan).layer(op.layer)](const Launch& launch, const Frame& frame) {
    store_source(launch, {seats_of(frame), k.in(frame.arena), v.in(frame.arena), cache});
  };
}

Enqueue plan_op(const Step& step, const EmbedChoice& op, const Placement& places, Plan& plan) {
  return [words = plan.weights.table(op.words), out = places.of(step.out), choices = cache_of(plan).choices(),
          start_id = op.start_id](const Launch& launch, const Frame& frame) {
    embed_choice(launch, {seats_of(frame), words, out.in(frame.arena), choices, start_id});
  };
}

Enqueue plan_op(const Step& step, const CachedAttention& op, const Placement& places, Plan& plan) {
  const CachedAttentionArgs fixed = {.cache = cache_of(plan).layer(op.layer),
                                     .scale = op.scale,
                                     .bias = op.bias ? plan.weights.constants(op.bias.floats()) : nullptr,
                                     .bias_columns = static_cast<int>(op.bias.columns)};
  return
      [fixed, q = places.aligned(step, op.q), k = places.aligned(step, op.k), v = places.aligned(step, op.v),
       out = places.of(step.out)](const Launch& launch, const Frame& frame) {
        CachedAttentionArgs args = fixed;
        args.seats = seats_of(frame);
        args.q = q.in(frame.arena);
        args.k = k.in(frame.arena);
        args.v = v.in(frame.arena);
        args.out = out.in(frame.arena);
        cached_attention(launch, args);
      };
}

Enqueue plan_op(const Step& /*step*/, const Choose& op, const Placement& places, Plan& plan) {
  static_assert(sizeof(int32_t) == sizeof(float));
  plan.tokens = {.first = plan.result_floats, .columns = 1};
  plan.result_floats += plan.rules.most_rows(Rows::kTokens);
  const int skipped = op.logits.first_column % kVector;
  Place logits = places.of(op.logits);
  logits.offset -= skipped * sizeof(uint16_t);
  logits.columns += skipped;
  return [=, choices = cache_of(plan).choices(), first = plan.tokens.first](const Launch& launch,
                                                                            const Frame& frame) {
    choose(launch, {seats_of(frame), logits.in(frame.arena), skipped, choices,
                    reinterpret_cast<int32_t*>(frame.results + first)});
  };
}

}  // namespace fuseline::gpu
