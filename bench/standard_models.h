// The models of `fuseline bench models`, whose shapes `fuseline tune` covers.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "kernels/include/pass.h"

namespace fuseline {

// By name. Their weights are zeros, which take no memory.
std::vector<std::pair<std::string, Pass>> standard_passes();

}  // namespace fuseline
