#pragma once

#include <stop_token>

#include "hub/files.h"
#include "hub/formats.h"

namespace fuseline::hub {

// Whether `path` has the size and the checksum that the hub lists for `file`. Throws kCancelled.
bool matches_checksum(const fs::path& path, const RemoteFile& file, const std::stop_token& stop);

}  // namespace fuseline::hub
