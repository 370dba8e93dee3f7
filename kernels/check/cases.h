// The one table of cases that checks every back end.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "kernels/check/problem.h"

namespace fuseline::check {

struct Case {
  // Letters, digits and underscores. Those that start with "small_" reach every op in a few hundred rows,
  // which suits a sanitizer.
  std::string name;
  std::function<void(Draft&)> write;

  Problem problem() const;
};

const std::vector<Case>& all_cases();

// The table's parts.
void add_linear_cases(std::vector<Case>& cases);
void add_attention_cases(std::vector<Case>& cases);
void add_row_cases(std::vector<Case>& cases);
void add_crop_cases(std::vector<Case>& cases);
void add_chain_cases(std::vector<Case>& cases);

// Short samples, from which a batch of any number of tokens can be made.
void add_short_sequences(Draft& draft);

// Batches whose token counts lie around the tile sizes of every back end, out of order. `kThousands` adds
// those at which a GPU changes its kernels, and its blocks take several tiles each.
enum class Reach : uint8_t { kSmall, kHundreds, kThousands };
void add_row_counts(Draft& draft, Reach reach);

}  // namespace fuseline::check
