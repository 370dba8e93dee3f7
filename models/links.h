// Keeps a repository's symbolic links inside its folder.
#pragma once

#include <filesystem>

namespace fuseline {

// A git clone has the links that the repository's author made, so this throws kDataLoss if one leads out of
// it. Links in any other folder are the operator's or the hub cache's own, and may lead anywhere.
void check_links(const std::filesystem::path& folder);

}  // namespace fuseline
