#include "base/status.h"
#include "hub/download.h"

namespace fuseline::hub {

CachedModel download_model(const ModelSpec& spec, const FetchOptions& options, const ModelCache& /*cache*/,
                           Patience /*patience*/) {
  fail(Code::kUnavailable,
       "{}@{} is not wholly in the cache {}, and this build cannot download (FUSELINE_DOWNLOADS=OFF); fill "
       "the cache elsewhere, or name a folder",
       spec.id, spec.revision, options.settings.cache.string());
}

}  // namespace fuseline::hub
