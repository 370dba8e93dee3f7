#include "hub/hub.h"

#include "base/status.h"
#include "hub/cache.h"
#include "hub/download.h"

namespace fuseline {

ModelFolder fetch_model(const ModelSpec& spec, const FetchOptions& options) {
  if (!spec.folder.empty()) return {.path = spec.folder};

  const hub::ModelCache cache(options.settings.cache, spec.id);
  const auto download = [&](hub::Patience patience) -> ModelFolder {
    if (options.settings.offline) {
      fail(Code::kUnavailable,
           "{}@{} is not wholly in the cache {}, and HF_HUB_OFFLINE is set; unset it, or name a folder",
           spec.id, spec.revision, options.settings.cache.string());
    }
    const std::string commit = hub::download_model(spec, options, cache, patience);
    return {.path = cache.snapshot(commit), .commit = commit};
  };

  const bool refresh = options.refresh && !options.settings.offline;
  const std::optional<hub::CachedModel> cached = refresh ? std::nullopt : cache.find(spec.revision);
  if (!cached) return download(hub::Patience::kRetry);

  ModelFolder folder = {.path = cache.snapshot(cached->commit), .commit = cached->commit};
  if (cached->unknown_file.empty()) return folder;
  try {
    return download(hub::Patience::kBrief);
  } catch (const Error& error) {
    if (error.code() == Code::kCancelled) throw;
    folder.warning =
        text("serving {} from the cache without {}, which the hub may have: {}", spec.id,
             cached->unknown_file, options.settings.offline ? "HF_HUB_OFFLINE is set" : error.what());
    return folder;
  }
}

}  // namespace fuseline
