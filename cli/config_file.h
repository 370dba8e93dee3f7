// The file of `--config`, as the text that the same flags would have had.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace fuseline {

struct ConfigFile {
  using Values = std::map<std::string, std::string>;  // By flag name.

  struct Entry {
    std::string model;  // [NAME=]MODEL[@REVISION]
    Values values;
  };

  Values values;
  std::vector<Entry> models;
};

// JSON in UTF-8, with comments allowed. A key may have '_' for '-', and null means absent. Throws kNotFound
// or kInvalidArgument, naming the file and the place. It does not know which keys exist.
ConfigFile read_config_file(const std::filesystem::path& path);

}  // namespace fuseline
