// The tokenizer files of a model's folder. Whatever is thrown names the file.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "preprocess/text/json.h"
#include "preprocess/text/model.h"
#include "preprocess/text/sentencepiece.h"

namespace fuseline::tokenize {

// A token is saved as its spelling, or as an object with flags.
std::string spelling_of(const Json& token);

class Folder {
 public:
  explicit Folder(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  // Null if there is no such file.
  Json read_json(const char* name) const;

  bool has_tokenizer_json() const { return !tokenizer_json_.is_null(); }
  const Json& tokenizer_json() const { return tokenizer_json_; }

  // Runs `read` on the whole of tokenizer.json, or on one of its members.
  template <typename Read>
  auto from_tokenizer_json(const Read& read) const {
    if (!has_tokenizer_json()) lacks();
    return within(name_of("tokenizer.json"), [&] { return read(tokenizer_json_); });
  }
  template <typename Read>
  auto from_tokenizer_json(const char* key, const Read& read) const {
    return from_tokenizer_json(
        [&](const Json& root) { return within(key, [&] { return read(member(root, key)); }); });
  }

  // tokenizer_config.json, with special_tokens_map.json over it in an older folder.
  const Json& settings() const { return settings_; }
  // For a setting that the files lack. One that they set to null stays so.
  void set_default(const char* key, Json value) { settings_.emplace(key, std::move(value)); }
  void set_defaults(std::initializer_list<std::pair<const char*, const char*>> values) {
    for (const auto& [key, value] : values) set_default(key, value);
  }
  void set(const char* key, Json value) { settings_[key] = std::move(value); }

  template <typename Read>
  auto from_settings(const Read& read) const {
    return within(name_of("tokenizer_config.json"), [&] { return read(settings_); });
  }
  template <typename T>
  T setting(const char* key, const T& fallback) const {
    return from_settings([&](const Json& settings) { return member_or(settings, key, fallback); });
  }
  // The spelling of a setting such as "unk_token", which must be there.
  std::string token(const char* key) const;

  // With the tables of tokenizer.json; or else of vocab.txt; or of vocab.json and merges.txt.
  ModelPtr word_piece(const WordPieceOptions& options) const;
  ModelPtr bpe(const BpeOptions& options) const;

  // `needed` if tokenizer.json would not do in its place.
  SentencePieceModel sentencepiece(const char* name, bool needed = false) const;

  std::string name_of(const char* file) const { return (path_ / file).string(); }
  // Throws kNotFound for tokenizer.json, and for the file that could take its place if there is one.
  [[noreturn]] void lacks(std::string_view other_file = {}) const;

 private:
  // A file that takes the place of tokenizer.json.
  std::string read_substitute(const char* name) const;

  std::filesystem::path path_;
  Json tokenizer_json_;
  Json settings_;
};

}  // namespace fuseline::tokenize
