#include "hub/hub.h"

#include <unistd.h>

#include "base/status.h"
#include "hub/cache.h"
#include "hub/download.h"

namespace fuseline {
namespace {

// As with a folder of root's in a container that runs without root. If the fallback is no better, the error
// should name the cache. A refresh is for the cache's own sake.
bool needs_fallback(const ModelSpec& spec, const FetchOptions& options, const hub::ModelCache& cache) {
  const std::filesystem::path& fallback = options.settings.fallback_cache;
  return !options.refresh && !fallback.empty() && !cache.is_writable() &&
         hub::ModelCache(fallback, spec.id).is_writable();
}

ModelFolder download_to_fallback(const ModelSpec& spec, FetchOptions options, const hub::ModelCache& cache,
                                 hub::Patience patience) {
  HubSettings& settings = options.settings;
  const std::string warning = text(
      "user {0} cannot write to the cache {1}, so what it lacks of {2} is kept in {3}, which may not last; "
      "run `chown -R {0}` on that cache (for a container, on the host's folder), or run as its owner",
      getuid(), settings.cache.string(), spec.id, settings.fallback_cache.string());
  settings.cache = settings.fallback_cache;
  const hub::ModelCache fallback(settings.cache, spec.id);
  const std::optional<hub::CachedModel> kept = fallback.find(spec.revision, spec.subfolder);
  if (!kept) fallback.borrow_blobs(cache);
  const hub::CachedModel model = kept ? *kept : hub::download_model(spec, options, fallback, patience);
  return {.path = fallback.folder_of(model), .commit = model.commit, .warning = warning};
}

}  // namespace

ModelFolder fetch_model(const ModelSpec& spec, const FetchOptions& options) {
  if (!spec.folder.empty()) return {.path = spec.folder};

  const hub::ModelCache cache(options.settings.cache, spec.id);
  const auto download = [&](hub::Patience patience) -> ModelFolder {
    if (options.settings.offline) {
      fail(Code::kUnavailable,
           "{}@{} is not wholly in the cache {}, and HF_HUB_OFFLINE is set; unset it, or name a folder",
           spec.full_id(), spec.revision, options.settings.cache.string());
    }
    if (needs_fallback(spec, options, cache)) return download_to_fallback(spec, options, cache, patience);
    const hub::CachedModel model = hub::download_model(spec, options, cache, patience);
    return {.path = cache.folder_of(model), .commit = model.commit};
  };

  const bool refresh = options.refresh && !options.settings.offline;
  const std::optional<hub::CachedModel> cached =
      refresh ? std::nullopt : cache.find(spec.revision, spec.subfolder);
  if (!cached) return download(hub::Patience::kRetry);

  ModelFolder folder = {.path = cache.folder_of(*cached), .commit = cached->commit};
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
