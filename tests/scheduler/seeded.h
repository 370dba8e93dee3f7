// Runs a property on many random cases, each of which its seed brings back.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <random>
#include <string>

#include "base/status.h"

namespace fuseline {

// It uses none of the standard distributions, whose results differ between libraries.
class Dice {
 public:
  explicit Dice(uint64_t seed) : bits_(seed) {}

  int between(int least, int most) { return least + static_cast<int>(bits_() % (most - least + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  auto& pick(auto& choices) { return choices[bits_() % std::size(choices)]; }

 private:
  std::mt19937_64 bits_;
};

// Tries FUSELINE_TEST_CASES seeds from FUSELINE_TEST_SEED on, and stops at the first that fails.
inline void for_seeds(const std::function<void(Dice&)>& property) {
  const auto setting = [](const char* name, uint64_t usual) -> uint64_t {
    const char* value = std::getenv(name);
    return value != nullptr ? std::stoull(value) : usual;
  };
  const uint64_t first = setting("FUSELINE_TEST_SEED", 1);
  const uint64_t count = setting("FUSELINE_TEST_CASES", 100);
  for (uint64_t seed = first; seed < first + count && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE(text("FUSELINE_TEST_SEED={}", seed));
    Dice dice(seed);
    EXPECT_NO_THROW(property(dice));
  }
}

}  // namespace fuseline
