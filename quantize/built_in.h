// The samples that serve when the user brings none.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fuseline {

struct SampleText {
  std::string text;
  std::string query;  // What goes before it in a pair; may be empty.

  auto operator<=>(const SampleText&) const = default;
};

// Neighbours are of one kind, so the even and the odd ones make two like sets.
std::vector<SampleText> built_in_texts();

constexpr int kBuiltInImages = 32;

// RGB, [height, width, 3]. Neighbours are of one kind here too.
std::vector<uint8_t> built_in_image(int index, int width, int height);

}  // namespace fuseline
