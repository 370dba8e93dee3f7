// Vectorised attention, on one thread. Its memory does not grow with the sequence.
#pragma once

#include <cstdint>

#include "kernels/cpu/simd.h"

namespace fuseline::cpu {

// One head's attention for some of a sequence's queries.
struct HeadTask {
  // Enough queries to pay for the task's copies of K and V, and few enough keys for those to stay cached.
  static constexpr int kMostQueries = 256;
  static constexpr int kKeysAtOnce = 128;

  View q;  // [queries, size]
  View k;  // [keys, size]: the whole sequence's.
  View v;
  View out;
  int first_place = 0;  // Of the first query.
  int queries = 0;
  int keys = 0;
  int size = 0;
  float scale = 0;
  int before = 0;  // How far a query sees in each direction; no more than `keys`.
  int after = 0;
  const float* bias = nullptr;  // Optional. It points at distance 0.
  int bias_reach = 0;

  // A multiple of a cache line.
  static int64_t scratch_floats(int64_t size);
};

// `scratch` is aligned to a cache line.
void attend(const HeadTask& task, float* scratch);

}  // namespace fuseline::cpu
