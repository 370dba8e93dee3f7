// The cases of `fuseline bench models` that make text or pictures.
#pragma once

#include <functional>
#include <string>

#include "bench/suite.h"

namespace fuseline {

// For messages.
inline constexpr std::string_view kGenerativeCases =
    "t5-small-generate or flan-t5-base-generate with COUNTxTOKENS, and vae-decode or vae-encode with "
    "WIDTHxHEIGHT in multiples of 8; none of those numbers is above 2048";

// What measures the case, or null if the name is none of those.
std::function<void(BenchSuite&)> generative_case(const std::string& name);

}  // namespace fuseline
