// The part of fetch_model that uses the network. A build without downloads links one that only refuses.
#pragma once

#include <string>

#include "hub/cache.h"
#include "hub/hub.h"

namespace fuseline::hub {

enum class Patience : uint8_t {
  kRetry,
  kBrief,  // The cache can serve as it is, so a hub that does not answer at once is given up.
};

// Brings what serving needs into the cache, and returns the commit. The revision's ref moves last.
CachedModel download_model(const ModelSpec& spec, const FetchOptions& options, const ModelCache& cache,
                           Patience patience);

}  // namespace fuseline::hub
