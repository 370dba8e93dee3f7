#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace fuseline {

// How deep lists and objects may nest.
inline constexpr size_t kMostJsonLevels = 64;

// Why a parser stopped at `offset` of `bytes`, in words: the line, the column and the field, and what is
// there.
std::string explain_json_fault(std::string_view bytes, size_t offset);

}  // namespace fuseline
