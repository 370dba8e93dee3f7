#include "preprocess/text/folder.h"

#include <algorithm>
#include <fstream>
#include <sstream>
#include <utility>

#include "preprocess/text/model_json.h"

namespace fuseline::tokenize {
namespace {

namespace fs = std::filesystem;

std::optional<std::string> read_file(const fs::path& path) {
  std::error_code error;
  // A link whose target is gone counts as present: skipping that file could change the ids.
  if (!fs::exists(fs::symlink_status(path, error))) return std::nullopt;
  const std::ifstream file(path, std::ios::binary);
  if (!file || !fs::is_regular_file(path, error)) {
    fail(Code::kNotFound, "{} cannot be read; check that it is a file, and its permissions", path.string());
  }
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

// Without the white space at their ends.
std::vector<std::string_view> lines_of(std::string_view contents) {
  if (const auto position = find_invalid_utf8(contents)) {
    fail(Code::kDataLoss, "not valid UTF-8 at byte {}; save it as UTF-8", *position);
  }
  if (contents.starts_with("\uFEFF")) contents.remove_prefix(3);
  std::vector<std::string_view> lines;
  while (!contents.empty()) {
    const std::string_view line = contents.substr(0, contents.find('\n'));
    contents.remove_prefix(std::min(line.size() + 1, contents.size()));
    lines.push_back(line.substr(0, skip_spaces_back(line, line.size())));
  }
  return lines;
}

// One token a line. One that is repeated has the number of its last line.
Vocabulary read_vocab_txt(std::string_view contents) {
  Json ids = Json::object();
  for (uint32_t id = 0; const std::string_view line : lines_of(contents)) ids[line] = id++;
  return read_vocabulary(ids);
}

std::vector<Merge> read_merges_txt(std::string_view contents) {
  std::vector<Merge> merges;
  for (const std::string_view line : lines_of(contents)) {
    if (!line.empty() && !line.starts_with("#version")) merges.push_back(read_merge(line));
  }
  return merges;
}

Vocabulary vocabulary_in(const Json& model) {
  return within("vocab", [&] { return read_vocabulary(member(model, "vocab")); });
}

}  // namespace

std::string spelling_of(const Json& token) {
  return (token.is_object() ? token.at("content") : token).get<std::string>();
}

Folder::Folder(fs::path path)
    : path_(std::move(path)),
      tokenizer_json_(read_json("tokenizer.json")),
      settings_(read_json("tokenizer_config.json")) {
  if (settings_.is_null()) settings_ = Json::object();
  // The newer name hides the older, even if it lists nothing.
  if (const auto older = settings_.find("additional_special_tokens"); older != settings_.end()) {
    set_default("extra_special_tokens", *older);
    settings_.erase("additional_special_tokens");
  }
  if (!settings_.contains("added_tokens_decoder")) {
    if (const Json map = read_json("special_tokens_map.json"); !map.is_null()) settings_.update(map);
  }
}

Json Folder::read_json(const char* name) const {
  const auto contents = read_file(path_ / name);
  return contents ? within(name_of(name), [&] { return parse_object(*contents); }) : Json();
}

std::string Folder::token(const char* key) const {
  return from_settings([&](const Json& settings) {
    std::string spelling = within(key, [&] { return spelling_of(member(settings, key)); });
    if (spelling.empty()) fail(Code::kDataLoss, "{} is empty", key);
    return spelling;
  });
}

ModelPtr Folder::word_piece(const WordPieceOptions& options) const {
  if (has_tokenizer_json()) {
    return from_tokenizer_json(
        "model", [&](const Json& model) { return word_piece_model(vocabulary_in(model), options); });
  }
  const std::string contents = read_substitute("vocab.txt");
  return within(name_of("vocab.txt"), [&] { return word_piece_model(read_vocab_txt(contents), options); });
}

ModelPtr Folder::bpe(const BpeOptions& options) const {
  if (has_tokenizer_json()) {
    return from_tokenizer_json("model", [&](const Json& model) {
      return bpe_model(vocabulary_in(model),
                       within("merges", [&] { return read_merges(model.at("merges")); }), options);
    });
  }
  const std::string ids = read_substitute("vocab.json");
  const std::string merges = read_substitute("merges.txt");
  Vocabulary vocabulary = within(name_of("vocab.json"), [&] { return read_vocabulary(parse_object(ids)); });
  return within(name_of("merges.txt"),
                [&] { return bpe_model(std::move(vocabulary), read_merges_txt(merges), options); });
}

SentencePieceModel Folder::sentencepiece(const char* name, bool needed) const {
  const auto contents = needed ? read_file(path_ / name) : read_substitute(name);
  if (!contents)
    fail(Code::kNotFound, "{} has no {}; save the model's tokenizer there", path_.string(), name);
  return within(name_of(name), [&] { return read_sentencepiece(*contents); });
}

void Folder::lacks(std::string_view other_file) const {
  fail(Code::kNotFound, "{} has no tokenizer.json{}{}; save the model's tokenizer there", path_.string(),
       other_file.empty() ? "" : " or ", other_file);
}

std::string Folder::read_substitute(const char* name) const {
  auto contents = read_file(path_ / name);
  if (!contents) lacks(name);
  return std::move(*contents);
}

}  // namespace fuseline::tokenize
