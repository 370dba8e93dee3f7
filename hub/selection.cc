#include "hub/selection.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/status.h"

namespace fuseline::hub {
namespace {

constexpr std::array kSettings = {
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "sentence_camembert_config.json",
    "sentence_distilbert_config.json",
    "sentence_roberta_config.json",
    "sentence_xlm-roberta_config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
};

// What a tokenizer is built from where there is no tokenizer.json.
constexpr std::array kVocabularies = {"merges.txt", "sentencepiece.bpe.model", "vocab.json", "vocab.txt"};

class Selector {
 public:
  Selector(std::string_view id, const Listing& listing, const ReadListedFile& read)
      : id_(id), listing_(listing), read_(read) {}

  Selection select() {
    std::vector<Module> modules = {{}};
    if (take("modules.json")) {
      std::ranges::copy(parse_modules(read_("modules.json"), describe("modules.json")),
                        std::back_inserter(modules));
    }
    bool has_model = false;
    bool has_preprocessing = false;
    bool has_module_files = true;
    for (const auto& [folder, type] : modules) {
      for (const char* name : kSettings) take(folder + name);
      const bool has_config = take(folder + "config.json");
      const bool has_weights = take_weights(folder + "model.safetensors", folder) ||
                               take_weights(folder + "pytorch_model.bin", folder);
      has_preprocessing |= take_preprocessing(folder);
      if (type.ends_with("Dense") || type.ends_with("LayerNorm")) {
        has_module_files &= has_config && has_weights;
      } else {
        has_model |= has_config && has_weights;
        has_module_files &= has_config || folder.empty() || type.ends_with("Normalize");
      }
    }
    if (!has_model) refuse();

    std::vector<std::string> paths(taken_.begin(), taken_.end());
    std::ranges::stable_sort(paths, {}, [&](const std::string& path) { return listing_.at(path).size; });
    return {.paths = paths, .looks_whole = has_preprocessing && has_module_files};
  }

 private:
  bool take(const std::string& path) {
    if (!listing_.contains(path)) return false;
    taken_.insert(path);
    return true;
  }

  bool take_preprocessing(const std::string& folder) {
    bool found = take(folder + "tokenizer.json");
    if (!found) {
      for (const char* name : kVocabularies) found |= take(folder + name);
    }
    // SigLIP's tokenizer needs its SentencePiece model even beside a tokenizer.json.
    for (const char* name : {"spiece.model", "preprocessor_config.json", "processor_config.json"})
      found |= take(folder + name);
    return found;
  }

  // That file, or else its index and the shards in it.
  bool take_weights(const std::string& file, const std::string& folder) {
    if (take(file)) return true;
    const std::string index = file + ".index.json";
    if (!take(index)) return false;
    for (const std::string& shard : parse_shards(read_(index), describe(index))) {
      if (!take(folder + shard)) {
        fail(Code::kDataLoss, "{} names the shard {}, which the model does not have", describe(index), shard);
      }
    }
    return true;
  }

  [[noreturn]] void refuse() const {
    if (!listing_.contains("config.json")) {
      fail(Code::kUnsupported, "{} has no config.json; name a model that was saved by transformers", id_);
    }
    fail(Code::kUnsupported,
         "{} has neither model.safetensors nor pytorch_model.bin; load it with transformers, call "
         "save_pretrained(FOLDER) on the model "
         "and on its tokenizer or processor, and serve FOLDER",
         id_);
  }

  std::string describe(std::string_view path) const { return text("{} of {}", path, id_); }

  std::string_view id_;
  const Listing& listing_;
  const ReadListedFile& read_;
  std::set<std::string> taken_;
};

}  // namespace

Selection select_files(std::string_view id, const Listing& listing, const ReadListedFile& read) {
  return Selector(id, listing, read).select();
}

}  // namespace fuseline::hub
