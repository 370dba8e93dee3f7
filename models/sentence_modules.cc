#include "models/sentence_modules.h"

#include <span>

#include "base/status.h"
#include "models/pooling.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

// An entry of modules.json.
struct Module {
  Config source;  // Its type, to blame.
  std::string type;
  fs::path folder;

  Config config() const { return Config::read(folder / "config.json"); }
};

Config transformer_settings(const fs::path& folder) {
  for (const char* family : {"bert", "roberta", "distilbert", "camembert", "xlm-roberta"}) {
    if (Config config = Config::read_optional(folder / text("sentence_{}_config.json", family)))
      return config;
  }
  return Config::read_optional(folder / "sentence_bert_config.json");
}

Head head_for(const Config& task, std::string_view usual) {
  const std::string name = task.string_or(usual);
  if (name == "feature-extraction") return Head::kNone;
  if (name == "sequence-classification") return Head::kSequence;
  if (name == "fill-mask") return Head::kMaskedWord;
  if (name == "text-generation") return Head::kNextWord;
  task.unsupported("feature-extraction, sequence-classification, fill-mask and text-generation");
}

// Which of the model's methods is called for a kind of input, and which of its results is taken.
void require_usual_method(const std::string& modality, const Config& use, Head head) {
  if (modality != "text" && modality != "image" && modality != "message") {
    use.unsupported("only the modalities text, image and message");
  }
  const bool projected = use["method"].string_or("") == text("get_{}_features", modality);
  if (!projected) use["method"].require_string("forward");
  const std::string_view plain = head == Head::kNone ? "last_hidden_state" : "logits";
  use["method_output_name"].require_string(projected ? "pooler_output" : plain);
}

// Returns its settings.
Config read_transformer(const Module& module, std::string_view usual_task, SentenceModules& modules) {
  if (module.type != "Transformer" && module.type != "MLMTransformer" && module.type != "CLIPModel") {
    module.source.unsupported("only Transformer, MLMTransformer or CLIPModel as the first module");
  }
  modules.encoder_folder = module.folder;
  const Config config = transformer_settings(module.folder);
  const Head head =
      head_for(config["transformer_task"], module.type == "MLMTransformer" ? "fill-mask" : usual_task);
  modules.head = head;
  if (config["max_seq_length"]) modules.max_tokens = config["max_seq_length"].size();
  modules.lower_case = config["do_lower_case"].flag_or(false);
  modules.messages = config["modality_config"]["message"];

  // Each of these changes what the library loads, or how it tokenises.
  for (const char* key : {"model_args", "model_kwargs", "tokenizer_args", "processor_kwargs", "config_args",
                          "config_kwargs", "processing_kwargs", "tokenizer_name_or_path", "query_length",
                          "document_length", "query_expansion"}) {
    config[key].require_empty();
  }
  for (const auto& [modality, use] : config["modality_config"].members())
    require_usual_method(modality, use, head);
  return config;
}

void read_prompts(const Config& settings, bool cross_encoder, SentenceModules& modules) {
  // The library gives every embedder these two, so code written for it may name them.
  if (!cross_encoder) modules.prompts = {{"query", ""}, {"document", ""}};
  for (const auto& [name, prompt] : settings["prompts"].members())
    modules.prompts[name] = prompt.string_or("");
  modules.default_prompt_name = settings["default_prompt_name"].string_or("");
  if (!modules.default_prompt_name.empty() && !modules.prompts.contains(modules.default_prompt_name)) {
    settings["default_prompt_name"].invalid("one of the names in prompts");
  }
}

void require_on_vector(const Config& config, std::string_view output = "sentence_embedding") {
  config["module_input_name"].require_string("sentence_embedding");
  config["module_output_name"].require_string(output);
}

// The modules after a Transformer that gives hidden states, or after CLIP, which has pooled already.
void read_vector_modules(std::span<const Module> chain, SentenceModules& modules) {
  for (const Module& module : chain) {
    if (module.type == "Pooling" && &module == chain.data()) {
      const Config config = module.config();
      modules.poolings = read_poolings(config);
      modules.pools_prompt = config["include_prompt"].flag_or(true);
    } else if (module.type == "Dense" && !modules.normalizes) {
      require_on_vector(module.config(),
                        modules.scores && &module == &chain.back() ? "scores" : "sentence_embedding");
      modules.vector_modules.push_back({VectorModule::Kind::kDense, module.folder});
    } else if (module.type == "LayerNorm" && !modules.normalizes) {
      modules.vector_modules.push_back({VectorModule::Kind::kLayerNorm, module.folder});
    } else if (module.type == "Normalize" && !modules.scores) {
      if (module.folder != modules.encoder_folder)
        require_on_vector(Config::read_optional(module.folder / "config.json"));
      modules.normalizes = true;
    } else if (module.type != "Dropout") {  // Dropout acts only in training.
      module.source.unsupported(
          "Transformer, Pooling, any Dense and LayerNorm modules, and Normalize, in that order");
    }
  }
}

void read_splade(const Config& config, SentenceModules& modules) {
  // A sum would need every token's logits on the host, since the logarithm comes before it.
  config["pooling_strategy"].require_string("max");
  const std::string activation = config["activation_function"].string_or("relu");
  if (activation != "relu" && activation != "log1p_relu")
    config["activation_function"].unsupported("relu and log1p_relu");
  modules.sparse_logarithms = activation == "relu" ? 1 : 2;
}

}  // namespace

std::string class_of(const Config& type, std::string_view package) {
  const std::string name = type.string();
  return name.starts_with(package) ? name.substr(name.rfind('.') + 1) : "";
}

SentenceModules SentenceModules::read(const fs::path& folder) {
  SentenceModules modules{.encoder_folder = folder};
  const Config list = Config::read_optional(folder / "modules.json");
  if (!list) return modules;

  std::vector<Module> chain;
  for (const Config& entry : list.items()) {
    chain.push_back({entry["type"], class_of(entry["type"], "sentence_transformers."),
                     path_inside(folder, entry["path"])});
  }
  if (chain.empty()) list.invalid("a list of one module or more");

  const Config settings = Config::read_optional(folder / "config_sentence_transformers.json");
  const std::string kind = settings["model_type"].string_or("SentenceTransformer");
  const bool cross_encoder = kind == "CrossEncoder";
  if (kind != "SentenceTransformer" && kind != "SparseEncoder" && !cross_encoder) {
    settings["model_type"].unsupported("SentenceTransformer, CrossEncoder and SparseEncoder");
  }
  read_prompts(settings, cross_encoder, modules);
  if (kind == "SentenceTransformer" && settings["truncate_dim"])
    modules.dimensions = settings["truncate_dim"].size();

  const std::span<const Module> rest = std::span(chain).subspan(1);
  const Config transformer = read_transformer(
      chain.front(), cross_encoder && rest.empty() ? "sequence-classification" : "feature-extraction",
      modules);
  // A head has one module after it, or none.
  const auto require_only = [&](std::string_view type) {
    if (rest.size() == (type.empty() ? 0 : 1) && (type.empty() || rest.front().type == type)) return;
    transformer["transformer_task"]
        .or_else(chain.front().source)
        .unsupported(text("that only with {} after it in modules.json",
                          type.empty() ? "no module" : text("one {}", type)));
  };
  if (modules.head == Head::kNone) {
    modules.scores = cross_encoder;
    if (cross_encoder && (rest.empty() || rest.back().type != "Dense")) {
      list.unsupported("a cross-encoder over hidden states only with a Dense module at its end");
    }
    read_vector_modules(rest, modules);
  } else if (modules.head == Head::kMaskedWord) {
    require_only("SpladePooling");
    read_splade(rest.front().config(), modules);
  } else if (modules.head == Head::kNextWord) {
    require_only("LogitScore");
    modules.logit_score = rest.front().config();
    modules.logit_score["module_input_name"].require_string("causal_logits");
  } else {
    require_only("");
  }
  return modules;
}

}  // namespace fuseline
