// The user's tuning file. What is damaged or stale in it is logged, and passed over.
#pragma once

#include "cli/settings.h"
#include "kernels/tuning/database.h"

namespace fuseline {

// The entries of --tuning over the built-in ones.
std::shared_ptr<const tuning::Chooser> read_tuning(const Settings& settings);

// Throws if `add_to_tuning` could not write the file. Makes its folder.
void require_writable_tuning(const std::filesystem::path& file);

// Keeps the file's other entries. If some of it had to be passed over, the whole stays as FILE.old.
void add_to_tuning(const std::filesystem::path& file, const tuning::Database& found);

}  // namespace fuseline
