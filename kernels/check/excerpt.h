// A pass without its repeated layers.
#pragma once

#include <cstdint>

#include "kernels/include/pass.h"

namespace fuseline::check {

// Keeps, once at least, every kind of step with the same kinds of neighbours, so a back end runs the excerpt
// with the kernels that it would take for the whole. Nothing is left out before the steps that are kept have
// `least_weights` in their products.
Pass excerpt(const Pass& pass, int64_t least_weights = 0);

// Of its products.
int64_t count_weights(const Pass& pass);

// Appends any op.
Value append(Pass& pass, const Op& op);

}  // namespace fuseline::check
