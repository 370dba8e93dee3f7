#include "models/model.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/status.h"
#include "models/checkpoint.h"
#include "models/embedder.h"
#include "models/family.h"
#include "models/image_processor.h"
#include "models/links.h"
#include "models/pooling.h"
#include "models/vae.h"

namespace fuseline {
namespace {

// How the name of a class of transformers ends, and what it is served as. One for pretraining is an embedder.
using ClassEnding = std::pair<std::string_view, Head>;
constexpr auto kClassEndings = std::to_array<ClassEnding>({
    {"Model", Head::kNone},
    {"EncoderModel", Head::kNone},
    {"WithLMHeadModel", Head::kNone},
    {"ForConditionalGeneration", Head::kNone},
    {"ForMaskedLM", Head::kNone},
    {"ForMaskedImageModeling", Head::kNone},
    {"ForPreTraining", Head::kNone},
    {"ForSequenceClassification", Head::kSequence},
    {"ForImageClassification", Head::kSequence},
    {"ForTokenClassification", Head::kToken},
    {"ForCausalLM", Head::kNextWord},
});

// Null for Head::kNone, and for a head that the family lacks.
Family::ReadHead reader_of(const Family& family, Head head) {
  switch (head) {
    case Head::kSequence:
      return family.sequence_head;
    case Head::kToken:
      return family.token_head;
    case Head::kMaskedWord:
      return family.masked_word_head;
    case Head::kNextWord:
      return family.next_word_head;
    case Head::kNone:
      break;
  }
  return nullptr;
}

Head saved_head(const Family& family, const Config& config) {
  const std::vector<Config> classes = config["architectures"].items();
  if (classes.empty()) return Head::kNone;
  const std::string name = classes.front().string();
  for (const std::string_view stem : family.class_stems) {
    for (const auto& [ending, head] : kClassEndings) {
      if (name == text("{}{}", stem, ending) && (head == Head::kNone || reader_of(family, head) != nullptr))
        return head;
    }
  }
  config["architectures"].unsupported(
      "no such head for this model_type (see docs/models.md); give --pooling to serve its encoder as an "
      "embedder");
}

void override_pooling(std::string_view names, SentenceModules& modules) {
  const Head head = names == "splade" ? Head::kMaskedWord : Head::kNone;
  if (head != modules.head || modules.scores) {
    modules.vector_modules.clear();
    modules.normalizes = modules.scores = false;
    modules.dimensions.reset();
    modules.messages = {};
  }
  modules.head = head;
  if (head == Head::kNone) modules.poolings = parse_poolings(names);
}

// Records the passes of one model.
class ModelReader {
 public:
  ModelReader(Config config, SentenceModules modules, bool pooling_given)
      : config_(std::move(config)),
        modules_(std::move(modules)),
        family_(family_of(config_)),
        head_(modules_.head ? *modules_.head : saved_head(family_, config_)),
        poolings_(modules_.poolings) {
    config_["auto_map"].require_empty();  // Python code of the model's own.
    config_["quantization_config"].require_empty();
    const Config type = config_["model_type"];
    if (head_ != Head::kNone && reader_of(family_, head_) == nullptr) {
      type.unsupported(
          text("no such head for it as {} asks for", pooling_given ? "--pooling" : "modules.json"));
    }
    if (pools_itself()) {
      if (!poolings_.empty())
        type.unsupported("only its own pooling, and no other from modules.json or --pooling");
    } else if (head_ == Head::kNone && poolings_.empty()) {
      if (modules_.head)
        type.unsupported("it only with a Pooling module after the Transformer in modules.json");
      poolings_ = {family_.pooling};
    }
  }

  Model read() const {
    Checkpoint checkpoint(modules_.encoder_folder, [this](std::string name) {
      if (name.starts_with(family_.tensor_prefix)) name.erase(0, family_.tensor_prefix.size());
      return family_.rename != nullptr ? family_.rename(std::move(name)) : name;
    });
    Model model{.architecture = config_["model_type"].string()};
    if (family_.text_encoder != nullptr) model.text = text_pass(checkpoint);
    if (family_.image_encoder != nullptr) model.image = image_pass(checkpoint);
    for (const std::string_view prefix : family_.layer_prefixes) checkpoint.require_all_read(prefix);
    // modules.json or --pooling make it an embedder and no more.
    if (family_.generator != nullptr && !modules_.head) model.generator = generator(checkpoint);
    model.range = family_.overflows_fp16 ? DType::kBF16 : checkpoint.main_type();
    describe_output(model);
    return model;
  }

 private:
  bool pools_itself() const { return family_.text_encoder != nullptr && family_.image_encoder != nullptr; }

  void record(Draft& draft, Family::ReadEncoder read_encoder) const {
    const Encoder encoder = read_encoder(draft);
    if (head_ == Head::kNone) return record_embedder(draft, encoder, poolings_);
    const Value logits = reader_of(family_, head_)(draft, encoder);
    // SPLADE's weight rises with the logit, so the largest logit gives the largest weight.
    draft.pass.output(head_ == Head::kMaskedWord ? draft.pass.pool({.in = logits, .pooling = Pooling::kMax})
                                                 : logits);
  }

  TextPass text_pass(Weights& weights) const {
    Draft draft{.config = config_,
                .weights = weights,
                .modules = modules_,
                .rules = {.tokenizer_folder = modules_.encoder_folder,
                          .lower_case = modules_.lower_case,
                          .max_tokens = modules_.max_tokens,
                          .prompts = modules_.prompts,
                          .default_prompt_name = modules_.default_prompt_name,
                          .pools_prompt = modules_.pools_prompt}};
    record(draft, family_.text_encoder);
    if (modules_.messages && !draft.rules.pair_template) {
      modules_.messages.unsupported("a chat template only for Qwen3's rerankers");
    }
    return {std::move(draft.pass), std::move(draft.rules)};
  }

  ImagePass image_pass(Weights& weights) const {
    Draft draft{.config = config_,
                .processor = read_image_processor(modules_.encoder_folder),
                .weights = weights,
                .modules = modules_};
    record(draft, family_.image_encoder);
    const Resize resize = std::get<Resize>(draft.pass.steps().front().op);
    return {std::move(draft.pass), resize};
  }

  std::optional<Generator> generator(Checkpoint& checkpoint) const {
    Draft draft{.config = config_, .weights = checkpoint, .modules = modules_};
    std::optional<Generator> made = family_.generator(draft);
    // Only the layer after the last is looked for: old checkpoints have a table that the decoder never read.
    if (made) checkpoint.require_all_read(text("decoder.block.{}.", made->cache.layers));
    return made;
  }

  void describe_output(Model& model) const {
    const int width = (model.text ? model.text->pass : model.image.value().pass).outputs().front().columns;
    if (head_ == Head::kMaskedWord) {
      model.output = Output::kSparse;
      model.pooling = "splade";
      model.sparse_logarithms = modules_.sparse_logarithms;
    } else if (head_ == Head::kNone && !modules_.scores) {
      if (model.text && model.image && model.image->pass.outputs().front().columns != width) {
        config_["text_config"].invalid("a tower whose vectors are as wide as those of the images");
      }
      model.pooling = pools_itself() ? model.architecture : pooling_names(poolings_);
      model.normalizes = modules_.normalizes;
      if (modules_.dimensions) model.dimensions = std::min(*modules_.dimensions, width);
    } else {
      // The labels in config.json are those of a head that transformers knows.
      const bool named = head_ == Head::kSequence || head_ == Head::kToken;
      const Config source = named ? config_ : Config::parse(text(R"({{"num_labels": {}}})", width), "");
      model.output = head_ == Head::kToken ? Output::kTokenLogits : Output::kLogits;
      model.labels = read_labels(source);
      model.scoring = head_ == Head::kToken ? Scoring::kSoftmax : read_scoring(source, model.labels.size());
    }
  }

  Config config_;
  SentenceModules modules_;
  Family family_;
  Head head_;
  std::vector<Pooling> poolings_;
};

Model read_diffusers_model(const std::filesystem::path& folder, const Config& config,
                           const ReadOptions& options) {
  require_autoencoder(config);
  if (!options.pooling.empty()) config["_class_name"].unsupported("no --pooling for it");
  Checkpoint checkpoint(folder, modern_vae_name, Library::kDiffusers);
  Model model{.architecture = config["_class_name"].string(),
              .range = DType::kBF16,
              .autoencoder = read_autoencoder(config, checkpoint)};
  for (const char* prefix : {"encoder.", "decoder.", "quant_conv.", "post_quant_conv."})
    checkpoint.require_all_read(prefix);
  return model;
}

}  // namespace

std::vector<Task> Model::tasks() const {
  if (autoencoder) return {Task::kDecodeLatents, Task::kEncodeImage};
  if (generator) return {Task::kGenerate, Task::kEmbed};
  if (output == Output::kTokenLogits) return {Task::kTag};
  if (output != Output::kLogits) return {Task::kEmbed};
  if (text && labels.size() == 1) return {Task::kRerank, Task::kClassify};
  return {Task::kClassify};
}

float Model::sparse_weight(float logit, int logarithms) {
  float weight = std::max(logit, 0.F);
  for (int i = 0; i < logarithms; ++i) weight = std::log1p(weight);
  return weight;
}

Model read_model(const std::filesystem::path& folder, const ReadOptions& options) {
  std::error_code ignored;
  // Of a pipeline of diffusers, the autoencoder is served.
  if (!std::filesystem::exists(folder / "config.json", ignored) &&
      std::filesystem::exists(folder / "model_index.json", ignored)) {
    if (!std::filesystem::exists(folder / "vae/config.json", ignored)) {
      fail(Code::kUnsupported,
           "{} is a pipeline of diffusers with no vae/config.json, and Fuseline serves only a pipeline's "
           "autoencoder",
           folder.string());
    }
    return read_model(folder / "vae", options);
  }
  check_links(folder);
  SentenceModules modules = SentenceModules::read(folder);
  if (!options.pooling.empty()) override_pooling(options.pooling, modules);
  Config config = Config::read(modules.encoder_folder / "config.json");
  if (config["_class_name"] && !config["model_type"])
    return read_diffusers_model(modules.encoder_folder, config, options);
  return ModelReader(std::move(config), std::move(modules), !options.pooling.empty()).read();
}

}  // namespace fuseline
