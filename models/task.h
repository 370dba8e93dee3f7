// What a model does, and to what.
#pragma once

#include <cstdint>

namespace fuseline {

enum class Task : uint8_t { kEmbed, kClassify };
enum class Modality : uint8_t { kText, kImage };

}  // namespace fuseline
