// What a model's files say about how it generates.
#pragma once

#include <cstdint>
#include <filesystem>

#include "models/config.h"
#include "models/generator.h"

namespace fuseline {

// As in transformers, generation_config.json is read if there is one, and else config.json.
class GenerationConfig {
 public:
  GenerationConfig(const std::filesystem::path& folder, Config config, int vocabulary);

  int32_t start_id() const;
  // Fills in the end ids, the length and the ignored settings.
  void describe(Generator& generator) const;

 private:
  // A token that the first file leaves out is looked for in the second.
  Config token(std::string_view key) const { return settings_[key].or_else(config_[key]); }
  int32_t id_of(const Config& value) const { return static_cast<int32_t>(value.integer(0, vocabulary_ - 1)); }

  Config config_;
  Config settings_;
  int vocabulary_;
};

}  // namespace fuseline
