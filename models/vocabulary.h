// The ids of single tokens, for the few passes that are built around one.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace fuseline {

// For each spelling its id in the folder's tokenizer, if it is one token. Reads all of tokenizer.json.
std::vector<std::optional<int32_t>> token_ids(const std::filesystem::path& folder,
                                              const std::vector<std::string>& spellings);

// Throws kDataLoss if the tokenizer has no padding token.
int32_t padding_token_id(const std::filesystem::path& folder);

}  // namespace fuseline
