// The page at /ui. It is a client like any other: it calls the native JSON routes and reads /metrics.
#pragma once

#include <vector>

#include "server/http/options.h"

namespace fuseline {

// The page and all that it loads. Their views last as long as the program.
std::vector<StaticFile> ui_files();

}  // namespace fuseline
