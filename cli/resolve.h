// Joins the command line, the environment and the config file.
#pragma once

#include "cli/command_line.h"
#include "cli/settings.h"

namespace fuseline {

// A flag wins over its variable, and that over the config file; but an option in one model's entry of the
// file wins for that model. Throws, naming the flag, variable or key at fault. Whatever was read before the
// fault is in `settings`, so that it can be logged in the format asked for.
void resolve_settings(const CommandLine& line, Settings& settings);

// The same for `serve` or `tei`, but that no model need be named.
void resolve_without_models(const CommandLine& line, Settings& settings);

// The variable's value without the space around it. Empty if it is not set.
std::string environment(const std::string& name);

}  // namespace fuseline
