// What a model needs to generate text. kernels/include/generation.h says how its two passes work together.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "kernels/include/pass.h"

namespace fuseline {

struct Generator {
  Pass encode;       // Takes token ids and a slot. It has no output.
  Pass step;         // Gives `BatchResult::tokens`. Its one output is optional: the logits.
  CacheShape cache;  // With the sizes that a model fixes.

  std::vector<int32_t> end_ids;       // A sequence ends with any of these.
  std::optional<int> max_new_tokens;  // The default that the model's files give, if any.
  // The keys in its files that ask for more than greedy decoding, such as "num_beams". None is followed.
  std::vector<std::string> ignored_settings;
};

}  // namespace fuseline
