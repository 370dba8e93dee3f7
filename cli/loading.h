// From the settings' models to loaded ones, with their lines of the log.
#pragma once

#include <stop_token>

#include "cli/settings.h"

namespace fuseline {

// Throws if two have the same name.
void check_names(const std::vector<ServedModel>& models);

// Downloads, loads and warms up each. Returns early if a stop is requested.
void load_models(Engine& engine, const Settings& settings, const std::stop_token& stop);

}  // namespace fuseline
