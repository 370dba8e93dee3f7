// The members of a zip archive that compresses nothing, found in place.
#pragma once

#include <map>
#include <string_view>

#include "models/weight_files/weight_file.h"

namespace fuseline {

// Each one's bytes, by its path. Reads zip64 too, and checks the CRCs. Throws kDataLoss, and kUnsupported for
// a compressed or encrypted member.
std::map<std::string_view, std::string_view> read_zip(const WeightFile& file);

}  // namespace fuseline
