#include "models/sentence_modules.h"

#include <algorithm>
#include <array>

#include "base/status.h"
#include "models/checkpoint.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

struct PoolingMode {
  Pooling pooling;
  std::string_view name;
  std::string_view old_flag;  // Older files have a true or false for each mode.
};

constexpr std::array<PoolingMode, 5> kPoolingModes = {{
    {Pooling::kMean, "mean", "pooling_mode_mean_tokens"},
    {Pooling::kFirst, "cls", "pooling_mode_cls_token"},
    {Pooling::kLast, "lasttoken", "pooling_mode_lasttoken"},
    {Pooling::kMax, "max", "pooling_mode_max_tokens"},
    {Pooling::kSumOverRootLength, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
}};

Pooling pooling_of(const Config& config) {
  if (Config mode = config["pooling_mode"]) {
    if (mode.is_list()) {
      if (mode.items().size() != 1) mode.unsupported("one pooling mode at a time");
      mode = mode.items().front();
    }
    const auto* found = std::ranges::find(kPoolingModes, mode.string(), &PoolingMode::name);
    if (found == kPoolingModes.end()) mode.unsupported("mean, cls, lasttoken, max and mean_sqrt_len_tokens");
    return found->pooling;
  }
  config["pooling_mode_weightedmean_tokens"].require_flag(false);
  const PoolingMode* chosen = nullptr;
  for (const PoolingMode& mode : kPoolingModes) {
    if (!config[mode.old_flag].flag_or(false)) continue;
    if (chosen != nullptr) {
      config[mode.old_flag].unsupported(
          text("one pooling mode at a time, and {} is true too", chosen->old_flag));
    }
    chosen = &mode;
  }
  return chosen != nullptr ? chosen->pooling : Pooling::kMean;
}

// "Pooling" for any of the packages that the class has lived in. Empty for a class from elsewhere.
std::string class_of(const Config& type, std::string_view package) {
  const std::string name = type.string();
  return name.starts_with(package) ? name.substr(name.rfind('.') + 1) : "";
}

void require_on_sentence_embedding(const Config& config) {
  config["module_input_name"].require_string("sentence_embedding");
  config["module_output_name"].require_string("sentence_embedding");
}

Activation dense_activation(const Config& type) {
  const std::string name = type ? class_of(type, "torch.") : "Tanh";
  if (name == "Tanh") return Activation::kTanh;
  if (name == "Identity") return Activation::kNone;
  if (name == "ReLU") return Activation::kRelu;
  if (name == "GELU") return Activation::kGelu;
  type.unsupported("torch's Tanh, Identity, ReLU and GELU");
}

Value dense(Pass& pass, const fs::path& folder, Value x) {
  const Config config = Config::read(folder / "config.json");
  require_on_sentence_embedding(config);
  config["use_residual"].require_flag(false);
  if (config["in_features"].size() != x.columns) {
    config["in_features"].invalid(text("the width of the module before it, {}", x.columns));
  }
  Checkpoint checkpoint(folder);
  const LinearWeights weights =
      checkpoint.linear("linear", config["out_features"].size(), x.columns, config["bias"].flag_or(true));
  checkpoint.require_all_read("");
  return pass.linear({.name = "linear_dense",
                      .in = x,
                      .weights = {weights},
                      .activation = dense_activation(config["activation_function"])});
}

void read_transformer(SentenceModules& modules) {
  const Config config = Config::read_optional(modules.encoder_folder / "sentence_bert_config.json");
  if (config["max_seq_length"]) modules.max_tokens = config["max_seq_length"].size();
  modules.lower_case = config["do_lower_case"].flag_or(false);

  // Each of these changes what the library loads, or how it tokenises.
  for (const char* key : {"model_args", "model_kwargs", "tokenizer_args", "processor_kwargs", "config_args",
                          "config_kwargs", "processing_kwargs", "tokenizer_name_or_path", "query_length",
                          "document_length", "query_expansion"}) {
    config[key].require_empty();
  }
  config["transformer_task"].require_string(modules.declares_embedder ? "feature-extraction"
                                                                      : "sequence-classification");
  for (const auto& [modality, use] : config["modality_config"].members()) {
    if (modality != "text") use.unsupported("only the text modality");
    use["method"].require_string("forward");
    use["method_output_name"].require_string(modules.declares_embedder ? "last_hidden_state" : "logits");
  }
}

void read_prompts(const Config& settings, SentenceModules& modules) {
  // The library gives every embedder these two, so code written for it may name them.
  if (modules.declares_embedder) modules.prompts = {{"query", ""}, {"document", ""}};
  for (const auto& [name, prompt] : settings["prompts"].members())
    modules.prompts[name] = prompt.string_or("");
  modules.default_prompt_name = settings["default_prompt_name"].string_or("");
  if (!modules.default_prompt_name.empty() && !modules.prompts.contains(modules.default_prompt_name)) {
    settings["default_prompt_name"].invalid("one of the names in prompts");
  }
}

// The modules after the Transformer.
void read_embedder(const fs::path& folder, const std::vector<Config>& chain, SentenceModules& modules) {
  for (size_t i = 1; i < chain.size(); ++i) {
    const std::string type = class_of(chain[i]["type"], "sentence_transformers.");
    const fs::path path = path_inside(folder, chain[i]["path"]);
    if (i == 1 && type == "Pooling") {
      const Config config = Config::read(path / "config.json");
      modules.pooling = pooling_of(config);
      modules.pools_prompt = config["include_prompt"].flag_or(true);
      const auto prompt = modules.prompts.find(modules.default_prompt_name);
      if (!modules.pools_prompt && prompt != modules.prompts.end() && !prompt->second.empty()) {
        config["include_prompt"].unsupported("only true for a model with a default prompt");
      }
    } else if (i > 1 && type == "Dense" && !modules.normalizes) {
      modules.dense_folders.push_back(path);
    } else if (i > 1 && type == "Normalize") {
      if (path != folder) require_on_sentence_embedding(Config::read_optional(path / "config.json"));
      modules.normalizes = true;
    } else if (i == 1 || type != "Dropout") {  // Dropout acts only in training.
      chain[i]["type"].unsupported("Transformer, Pooling, any Dense modules and Normalize, in that order");
    }
  }
}

}  // namespace

SentenceModules SentenceModules::read(const fs::path& folder) {
  SentenceModules modules{.encoder_folder = folder};
  const Config list = Config::read_optional(folder / "modules.json");
  if (!list) return modules;

  const Config settings = Config::read_optional(folder / "config_sentence_transformers.json");
  const std::string kind = settings["model_type"].string_or("SentenceTransformer");
  modules.declares_embedder = kind == "SentenceTransformer";
  if (!modules.declares_embedder && kind != "CrossEncoder") {
    settings["model_type"].unsupported("SentenceTransformer and CrossEncoder");
  }
  settings["truncate_dim"].require_empty();
  read_prompts(settings, modules);

  const std::vector<Config> chain = list.items();
  if (modules.declares_embedder ? chain.size() < 2 : chain.size() != 1) {
    list.unsupported(modules.declares_embedder ? "only embedders with a Transformer and a Pooling module"
                                               : "only cross-encoders of one Transformer module");
  }
  if (class_of(chain[0]["type"], "sentence_transformers.") != "Transformer") {
    chain[0]["type"].unsupported("only the library's Transformer as the first module");
  }
  modules.encoder_folder = path_inside(folder, chain[0]["path"]);
  read_transformer(modules);
  read_embedder(folder, chain, modules);
  return modules;
}

Value SentenceModules::embedding(Pass& pass, Value hidden) const {
  if (dense_folders.empty()) return pass.pool({.in = hidden, .pooling = pooling, .normalize = true});

  Value x = hidden.rows == Rows::kTokens ? pass.pool({.in = hidden, .pooling = pooling}) : hidden;
  for (const fs::path& folder : dense_folders) x = dense(pass, folder, x);
  return pass.pool({.in = x, .normalize = true});
}

std::string_view pooling_name(Pooling pooling) {
  return std::ranges::find(kPoolingModes, pooling, &PoolingMode::pooling)->name;
}

}  // namespace fuseline
