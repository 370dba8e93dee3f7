#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/info.h"
#include "server/address.h"

namespace fuseline {

// A shell command that calls one of `models`, a text model if there is one, through the program `grpcurl`.
std::string example_call(std::string_view grpcurl, std::span<const ModelInfo* const> models,
                         const ListenAddress& address);

}  // namespace fuseline
