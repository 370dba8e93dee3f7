// Which of a repository's files serving needs.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "hub/formats.h"

namespace fuseline::hub {

struct Selection {
  std::string folder;              // The model's. Empty for the root, and otherwise ending in '/'.
  std::vector<std::string> paths;  // All in the listing, smallest first.
  // Whether they include a tokenizer or an image processor, and the files of each module that has any.
  bool looks_whole = false;
  std::string optional_path;  // One of `paths` that the model can serve without, if there is one.
};

// Gives the content of a listed file that names others: a config, modules.json, or an index of shards.
using ReadListedFile = std::function<std::string(const std::string& path)>;

// Throws kUnsupported without a config.json beside weights, and kDataLoss if a shard is missing.
Selection select_files(std::string_view id, std::string_view subfolder, const Listing& listing,
                       const ReadListedFile& read);

}  // namespace fuseline::hub
