// Cases with the shapes of a model's pass, and random numbers in place of its own. A checkpoint's outliers
// would widen the tolerances, and its later layers mean nothing without those before them.
#pragma once

#include "kernels/check/cases.h"

namespace fuseline::check {

// An excerpt of the pass, with batches of 1 to 4,097 tokens, and so few samples that the reference takes
// seconds. For a step of generation it is a narrow decoder with the step's heads and vocabulary: the
// reference would round the real matrices again at every step, and the encoder has products of their shapes.
Case stand_in_to_check(const Pass& pass);

// An excerpt with `least_weights`, if the pass has so many. It takes tokens even if the pass takes images,
// and has no batches.
Problem stand_in_to_time(const Pass& pass, int64_t least_weights);

// A batch of such a stand-in with so many tokens; or one picture of at least so many pixels, in the same
// `token_bucket`, which it adds to the samples.
Picks batch_to_time(Problem& problem, int tokens);

}  // namespace fuseline::check
