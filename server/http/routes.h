// Each protocol's routes.
#pragma once

#include <vector>

#include "server/http/exchange.h"

namespace fuseline {

std::vector<Route> native_routes();
std::vector<Route> tei_routes();
std::vector<Route> tei_info_routes();
std::vector<Route> openai_routes();
std::vector<Route> cohere_routes();
// Health, metrics and `options.files`, none of which needs a key.
std::vector<Route> public_routes(const HttpOptions& options);

}  // namespace fuseline
