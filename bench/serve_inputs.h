// The load generator's texts and images, from disk.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace fuseline::driver {

// The file's first few thousand lines that are not blank, or for an empty path some sentences of our own.
// Throws kInvalidArgument if there is none, or one is not UTF-8.
std::vector<std::string> read_texts(const std::filesystem::path& file);

// The contents of the folder's JPEG, PNG and WebP files by name, up to about 1 GiB. Throws kInvalidArgument
// if there is none.
std::vector<std::string> read_images(const std::filesystem::path& folder);

}  // namespace fuseline::driver
