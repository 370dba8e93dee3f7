// The commands. Each returns its exit status, or throws.
#pragma once

#include "cli/settings.h"

namespace fuseline {

int serve(const Settings& settings);
int download(const Settings& settings);
int tune(const Settings& settings);
int check_device(const Settings& settings);
// `syntax` reads the command line of the server that it asks.
int health(const CommandLine& line, const ProgramSyntax& syntax);

// `fetch_model`, with progress and warnings in the form that the log has.
ModelFolder fetch_with_progress(const ModelSpec& spec, const Settings& settings, FetchOptions options);

}  // namespace fuseline
