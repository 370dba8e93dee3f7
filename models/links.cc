#include "models/links.h"

#include <algorithm>

#include "base/status.h"

namespace fuseline {

void check_links(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::exists(folder / ".git", error)) return;
  const fs::path root = fs::canonical(folder);
  fs::recursive_directory_iterator entry(root, fs::directory_options::skip_permission_denied);
  for (; entry != fs::end(entry); ++entry) {
    if (entry->path() == root / ".git") {
      entry.disable_recursion_pending();
    } else if (entry->is_symlink()) {
      const fs::path target = fs::canonical(*entry, error);  // A broken link reads nothing.
      if (error || std::ranges::mismatch(root, target).in1 == root.end()) continue;
      fail(Code::kDataLoss,
           "{} is a link to {}, outside the repository; put the file itself there, or remove the link",
           entry->path().string(), target.string());
    }
  }
}

}  // namespace fuseline
