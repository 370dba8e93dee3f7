#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/info.h"
#include "server/address.h"

namespace fuseline {

// Shell commands that call `models` through the program `grpcurl`: one for each task that is some model's
// main one, on a text model if there is one.
std::vector<std::string> example_calls(std::string_view grpcurl, std::span<const ModelInfo* const> models,
                                       const ListenAddress& address);

}  // namespace fuseline
