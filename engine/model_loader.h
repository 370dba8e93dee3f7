// From a model's folder to its programs on every device.
#pragma once

#include <memory>
#include <span>

#include "engine/executor.h"

namespace fuseline {

struct LoadTarget {
  const EngineOptions& options;
  std::span<const Device> devices;  // One an executor.
  std::span<const std::unique_ptr<Executor>> executors;
};

// All of `Engine::load` but the queues.
std::unique_ptr<LoadedModel> load_model(const ModelSource& source, const ModelOptions& options,
                                        const LoadTarget& target, const LoadWatcher& watcher);

}  // namespace fuseline
