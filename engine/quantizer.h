// Gives a model its 8-bit plan: the pinned one, a cached one, or a new one.
#pragma once

#include "engine/loaded_model.h"

namespace fuseline {

// Puts the layers of `model` in `loaded.info.byte_type`, and completes `loaded.info`. A new plan is made on a
// back end of its own on `device`, so that none of calibration's memory stays. Throws if the plan misses
// --min-cosine, or is another model's.
void quantize_model(Model& model, LoadedModel& loaded, const QuantizeOptions& options, const Device& device,
                    const EngineOptions& engine, const LoadWatcher& watcher);

}  // namespace fuseline
