// The pooling modes, as sentence-transformers names them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kernels/include/pool.h"
#include "models/config.h"

namespace fuseline {

// From a Pooling module's config.json, in either format. Several results stand side by side in this order.
std::vector<Pooling> read_poolings(const Config& config);

// From "mean" or "cls+max", as `pooling_names` gives them. Throws kInvalidArgument.
std::vector<Pooling> parse_poolings(std::string_view names);

std::string pooling_names(const std::vector<Pooling>& poolings);

}  // namespace fuseline
