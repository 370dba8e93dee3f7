#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace fuseline {

// Why a parser stopped at `offset` of `bytes`, in words: the line, the column and the field, and what is
// there. `max_depth` is the parser's.
std::string explain_json_fault(std::string_view bytes, size_t offset, size_t max_depth);

}  // namespace fuseline
