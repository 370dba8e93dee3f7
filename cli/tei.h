// The command line of Text Embeddings Inference (TEI). docs/migrating.md gives each flag's effect.
#pragma once

#include <filesystem>
#include <span>

#include "cli/settings.h"

namespace fuseline {

// TEI's flags. The variable of each is its name in capitals, with no prefix.
std::span<const Setting> tei_settings();

// Call it first: sets those of TEI's defaults that differ from ours, and reads the variables that have no
// flag.
void begin_tei_settings(Settings& settings);
// Call it last. Returns the model of `--model-id`, and throws kInvalidArgument if there is none.
ServedModel finish_tei_settings(Settings& settings);

// The options under which the model in `folder` gives TEI's results. Logs a warning for a flag that it sets
// aside, and throws kUnsupported for one that it cannot honour.
ModelOptions as_tei_reads(const std::filesystem::path& folder, const TeiSettings& tei, ModelOptions options);

}  // namespace fuseline
