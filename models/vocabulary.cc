#include "models/vocabulary.h"

#include "models/config.h"

namespace fuseline {
namespace {

int32_t as_id(const Config& value) { return static_cast<int32_t>(value.integer(0, 1 << 24)); }

// `vocabulary` maps spellings to ids, or is Unigram's list of spellings with their scores.
std::optional<int32_t> id_in(const Config& added, const Config& vocabulary, const std::string& spelling) {
  for (const Config& token : added.items()) {
    if (token["content"].string() == spelling) return as_id(token["id"]);
  }
  if (!vocabulary.is_list())
    return vocabulary[spelling] ? std::optional(as_id(vocabulary[spelling])) : std::nullopt;
  int32_t id = 0;
  for (const Config& entry : vocabulary.items()) {
    const std::vector<Config> parts = entry.items();
    if (!parts.empty() && parts.front().string() == spelling) return id;
    ++id;
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::optional<int32_t>> token_ids(const std::filesystem::path& folder,
                                              const std::vector<std::string>& spellings) {
  const Config tokenizer = Config::read_optional(folder / "tokenizer.json");
  const Config vocabulary =
      tokenizer ? tokenizer["model"]["vocab"] : Config::read_optional(folder / "vocab.json");
  std::vector<std::optional<int32_t>> ids;
  ids.reserve(spellings.size());
  for (const std::string& spelling : spellings)
    ids.push_back(id_in(tokenizer["added_tokens"], vocabulary, spelling));
  return ids;
}

int32_t padding_token_id(const std::filesystem::path& folder) {
  const Config settings = Config::read_optional(folder / "tokenizer_config.json");
  const Config mapped = Config::read_optional(folder / "special_tokens_map.json")["pad_token"];
  const Config token = mapped ? settings["pad_token"].or_else(mapped) : settings["pad_token"];
  const std::string spelling = (!token || token.is_string() ? token : token["content"]).string();
  for (const auto& [id, added] : settings["added_tokens_decoder"].members()) {
    if (added["content"].string() == spelling)
      return as_id(Config::parse(id, "a key of added_tokens_decoder"));
  }
  const std::optional<int32_t> id = token_ids(folder, {spelling}).front();
  if (!id) token.invalid("a token of the tokenizer");
  return *id;
}

}  // namespace fuseline
