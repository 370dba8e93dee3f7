// A tokenizer's folder as one string, in which each file follows a line of "%% NAME".
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tests/models/tiny_models.h"

namespace fuseline::fuzz {

// Tiny ones, with every kind of step and of file between them.
std::vector<std::string> tokenizer_folders();

// Replaces the folder's files. It leaves out any whose name no tokenizer reads.
void unpack_tokenizer(std::string_view packed, const tiny::Folder& folder);

}  // namespace fuseline::fuzz
