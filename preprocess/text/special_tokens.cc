#include "preprocess/text/special_tokens.h"

#include <algorithm>
#include <map>

namespace fuseline::tokenize {
namespace {

// In the order in which those that the vocabulary lacks get their ids.
constexpr const char* kRoles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                  "pad_token", "cls_token", "mask_token"};

// A token that is saved with its flags keeps them, unless it has a role.
void add_special(const Json& token, bool has_role, Json& tokens) {
  if (token.is_null()) return;
  Json entry = token.is_object() ? token : Json::object();
  entry["content"] = spelling_of(token);
  if (has_role || !entry.contains("special")) entry["special"] = true;
  tokens.push_back(std::move(entry));
}

Json tokens_with_roles(const Json& settings) {
  Json tokens = Json::array();
  for (const char* role : kRoles) within(role, [&] { add_special(member(settings, role), true, tokens); });
  for (const auto& [key, value] : settings.get_ref<const Json::object_t&>()) {
    if (key.ends_with("_token") && value.is_string() && std::ranges::count(kRoles, key) == 0)
      add_special(value, true, tokens);
  }
  if (const Json& extra = member(settings, "extra_special_tokens"); extra.is_object()) {
    for (const Json& token : extra) within("extra_special_tokens", [&] { add_special(token, true, tokens); });
  }
  return tokens;
}

void add_listed_tokens(const Json& settings, Json& tokens) {
  const char* key = member(settings, "extra_special_tokens").is_array() ? "extra_special_tokens"
                                                                        : "additional_special_tokens";
  for (const Json& token : member(settings, key)) within(key, [&] { add_special(token, false, tokens); });
}

bool lists(const Json& tokens, const Json& content) {
  return std::any_of(tokens.begin(), tokens.end(),
                     [&](const Json& token) { return token.at("content") == content; });
}

// From tokenizer_config.json, or in an older folder from added_tokens.json and tokenizer.json.
std::map<int32_t, Json> numbered_tokens(const Folder& folder, const Json& special) {
  std::map<int32_t, Json> by_id;
  if (const Json& decoder = member(folder.settings(), "added_tokens_decoder"); !decoder.is_null()) {
    for (const auto& [id, token] : decoder.items()) by_id[read_id(Json::parse(id))] = token;
    return by_id;
  }
  const Json old_tokens = folder.read_json("added_tokens.json");
  for (const auto& [content, id] : old_tokens.items()) {
    by_id[read_id(id)] = {{"content", content}, {"special", lists(special, content)}};
  }
  for (const Json& token : member(folder.tokenizer_json(), "added_tokens"))
    by_id[read_id(token.at("id"))] = token;
  return by_id;
}

}  // namespace

void name_roberta_tokens(Folder& folder) {
  folder.set_defaults({{"bos_token", "<s>"},
                       {"eos_token", "</s>"},
                       {"unk_token", "<unk>"},
                       {"sep_token", "</s>"},
                       {"pad_token", "<pad>"},
                       {"cls_token", "<s>"},
                       {"mask_token", "<mask>"}});
}

void let_mask_take_its_space(Folder& folder) {
  if (const Json& mask = member(folder.settings(), "mask_token"); mask.is_string()) {
    folder.set("mask_token", {{"content", mask}, {"lstrip", true}});
  }
}

Json gather_added_tokens(const Folder& folder, const TokenizerClass& kind) {
  const Json with_roles = tokens_with_roles(folder.settings());
  Json special = with_roles;
  add_listed_tokens(folder.settings(), special);

  const Json& in_file = member(folder.tokenizer_json(), "added_tokens");
  Json tokens = kind.is_generic && !in_file.is_null() ? in_file : Json::array();
  for (auto& [id, token] : numbered_tokens(folder, special)) {
    if (!kind.is_generic && !member_or(token, "special", false) && lists(with_roles, token.at("content"))) {
      token["special"] = true;
    }
    tokens.push_back(std::move(token));
  }
  for (const Json& token : special) {
    if (!lists(tokens, token.at("content"))) tokens.push_back(token);
  }
  if (kind.resets_special_tokens) {
    for (const Json& token : special) tokens.push_back({{"content", token.at("content")}, {"special", true}});
  }
  return tokens;
}

}  // namespace fuseline::tokenize
