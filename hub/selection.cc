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

// diffusers' names for weights, the best first.
constexpr std::array kDiffusersWeights = {
    "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin",
    "diffusion_pytorch_model.fp16.safetensors", "diffusion_pytorch_model.fp16.bin"};

class Selector {
 public:
  Selector(std::string_view id, std::string_view subfolder, const Listing& listing,
           const ReadListedFile& read)
      : id_(id), root_(subfolder.empty() ? "" : text("{}/", subfolder)), listing_(listing), read_(read) {
    if (!listing.contains(root_ + "config.json") && listing.contains(root_ + "vae/config.json"))
      root_ += "vae/";
  }

  Selection select() {
    Selection selection{.folder = root_};
    selection.looks_whole = take_autoencoder() || take_transformer();
    // Other families have that file too, but do not generate.
    const std::string config = root_ + "config.json";
    const std::string settings = root_ + "generation_config.json";
    if (listing_.contains(settings) && taken_.contains(config) && is_encoder_decoder(read_(config))) {
      take(selection.optional_path = settings);
    }
    selection.paths.assign(taken_.begin(), taken_.end());
    std::ranges::stable_sort(selection.paths, {},
                             [&](const std::string& path) { return listing_.at(path).size; });
    return selection;
  }

 private:
  // False if the model is not one of diffusers'. A pipeline's other parts are large, so they are refused
  // here.
  bool take_autoencoder() {
    const std::string stem = root_ + "diffusion_pytorch_model.";
    const auto first = listing_.lower_bound(stem);
    const std::string config = root_ + "config.json";
    if (first == listing_.end() || !first->first.starts_with(stem) || !take(config)) return false;
    if (const std::string kind = parse_class_name(read_(config), describe(config)); kind != "AutoencoderKL") {
      fail(Code::kUnsupported, "{} is for a {}, but of diffusers' models only AutoencoderKL is served",
           describe(config), kind);
    }
    return std::ranges::any_of(kDiffusersWeights,
                               [&](const char* name) { return take_weights(root_ + name, root_); });
  }

  // Returns `Selection::looks_whole`.
  bool take_transformer() {
    std::vector<Module> modules = {{}};
    if (const std::string list = root_ + "modules.json"; take(list)) {
      std::ranges::copy(parse_modules(read_(list), describe(list)), std::back_inserter(modules));
    }
    bool has_model = false;
    bool has_preprocessing = false;
    bool has_module_files = true;
    for (const auto& [inner, type] : modules) {
      const std::string folder = root_ + inner;
      for (const char* name : kSettings) take(folder + name);
      const bool has_config = take(folder + "config.json");
      const bool has_weights = take_weights(folder + "model.safetensors", folder) ||
                               take_weights(folder + "pytorch_model.bin", folder);
      has_preprocessing |= take_preprocessing(folder);
      if (type.ends_with("Dense") || type.ends_with("LayerNorm")) {
        has_module_files &= has_config && has_weights;
      } else {
        has_model |= has_config && has_weights;
        has_module_files &= has_config || inner.empty() || type.ends_with("Normalize");
      }
    }
    if (!has_model) refuse();
    return has_preprocessing && has_module_files;
  }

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
    if (!listing_.contains(root_ + "config.json")) {
      fail(Code::kUnsupported,
           "{} has no {}config.json; name a model that was saved by transformers or diffusers", id_, root_);
    }
    fail(Code::kUnsupported,
         "{} has neither model.safetensors nor pytorch_model.bin; load it with transformers, call "
         "save_pretrained(FOLDER) on the model "
         "and on its tokenizer or processor, and serve FOLDER",
         id_);
  }

  std::string describe(std::string_view path) const { return text("{} of {}", path, id_); }

  std::string_view id_;
  std::string root_;  // `Selection::folder`
  const Listing& listing_;
  const ReadListedFile& read_;
  std::set<std::string> taken_;
};

}  // namespace

Selection select_files(std::string_view id, std::string_view subfolder, const Listing& listing,
                       const ReadListedFile& read) {
  return Selector(id, subfolder, listing, read).select();
}

}  // namespace fuseline::hub
