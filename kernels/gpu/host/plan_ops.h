// The launches for the ops of generation and of pictures.
#pragma once

#include "kernels/gpu/host/plan.h"

namespace fuseline::gpu {

Enqueue plan_op(const Step& step, const StoreSource& op, const Placement& places, Plan& plan);
Enqueue plan_op(const Step& step, const EmbedChoice& op, const Placement& places, Plan& plan);
Enqueue plan_op(const Step& step, const CachedAttention& op, const Placement& places, Plan& plan);
Enqueue plan_op(const Step& step, const Choose& op, const Placement& places, Plan& plan);

Enqueue plan_op(const Step& step, const Conv& op, const Placement& places, Plan& plan);
Enqueue plan_op(const Step& step, const GroupNorm& op, const Placement& places, Plan& plan);

}  // namespace fuseline::gpu
