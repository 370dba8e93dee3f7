#include "models/links.h"

#include <algorithm>

#include "base/status.h"

namespace fuseline {

void check_links(const std::filesystem::path& folder) {
  namespace fs = std::filesystem;
  std::error_code error;
  // A part of a pipeline lies one level down in its repository, and may be a link itself.
  const fs::path above = (fs::absolute(folder) / "").lexically_normal().parent_path().parent_path();
  const bool is_part = fs::exists(above / "model_index.json", error) && fs::exists(above / ".git", error);
  if (!is_part && !fs::exists(folder / ".git", error)) return;
  const fs::path root = fs::canonical(is_part ? above : folder);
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
