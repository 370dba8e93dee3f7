#include "models/generation_config.h"

#include <algorithm>
#include <array>
#include <utility>

namespace fuseline {
namespace {

// The settings that change which token comes next: numbers with the value that changes nothing, and others.
using NeutralNumber = std::pair<std::string_view, double>;
constexpr auto kNeutralNumbers = std::to_array<NeutralNumber>({
    {"num_beams", 1},
    {"repetition_penalty", 1},
    {"encoder_repetition_penalty", 1},
    {"no_repeat_ngram_size", 0},
    {"encoder_no_repeat_ngram_size", 0},
    {"min_length", 0},
    {"min_new_tokens", 0},
    {"penalty_alpha", 0},
    {"guidance_scale", 1},
});
constexpr auto kNeutralIfEmpty = std::to_array<std::string_view>(
    {"bad_words_ids", "force_words_ids", "forced_bos_token_id", "forced_eos_token_id", "suppress_tokens",
     "begin_suppress_tokens", "sequence_bias", "exponential_decay_length_penalty", "stop_strings"});

// transformers' own `max_length`, which its older versions wrote into every file.
constexpr int kLibraryMaxLength = 20;

}  // namespace

GenerationConfig::GenerationConfig(const std::filesystem::path& folder, Config config, int vocabulary)
    : config_(std::move(config)),
      settings_(Config::read_optional(folder / "generation_config.json").or_else(config_)),
      vocabulary_(vocabulary) {}

int32_t GenerationConfig::start_id() const {
  const Config id =
      token("decoder_start_token_id").or_else(token("bos_token_id")).or_else(token("pad_token_id"));
  return id ? id_of(id) : 0;
}

void GenerationConfig::describe(Generator& generator) const {
  const Config end = token("eos_token_id");
  for (const Config& id : end.is_list() ? end.items() : std::vector{end})
    generator.end_ids.push_back(id ? id_of(id) : 1);

  if (const Config count = settings_["max_new_tokens"]) {
    generator.max_new_tokens = count.size();
  } else if (const int length = settings_["max_length"].size_or(kLibraryMaxLength);
             length != kLibraryMaxLength) {
    generator.max_new_tokens = std::max(length - 1, 1);  // The length counts the start token.
  }

  if (settings_["do_sample"].flag_or(false)) generator.ignored_settings.emplace_back("do_sample");
  for (const auto& [key, neutral] : kNeutralNumbers) {
    if (settings_[key].number_or(neutral) != neutral) generator.ignored_settings.emplace_back(key);
  }
  for (const std::string_view key : kNeutralIfEmpty) {
    if (!settings_[key].empty()) generator.ignored_settings.emplace_back(key);
  }
}

}  // namespace fuseline
