// How much memory a pass's values take, before any back end is asked for it.
#pragma once

#include <cstdint>

#include "kernels/include/batch.h"
#include "kernels/include/pass.h"

namespace fuseline {

// The most rows of a kind that a batch within `capacity` can have.
int64_t most_rows(const Pass& pass, const Capacity& capacity, Rows kind);

// The arena that holds every value in `precision`, placed by lifetime. A back end adds a little scratch.
int64_t planned_bytes(const Pass& pass, const Capacity& capacity, DType precision);

}  // namespace fuseline
