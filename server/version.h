#pragma once

#include <string_view>

namespace fuseline {

// Such as "0.1.0".
std::string_view version();

}  // namespace fuseline
