#include "models/model.h"

#include <algorithm>
#include <cmath>

#include "base/status.h"
#include "models/bert.h"
#include "models/checkpoint.h"
#include "models/sentence_modules.h"
#include "models/vit.h"

namespace fuseline {
namespace {

// The class that saved the checkpoint, which says what head it has.
std::string saved_class(const Config& config, std::string_view fallback) {
  const std::vector<Config> classes = config["architectures"].items();
  return classes.empty() ? std::string(fallback) : classes.front().string();
}

void make_classifier(const Config& config, Model& model) {
  model.output = Output::kLogits;
  model.labels = read_labels(config);
  model.scoring = read_scoring(config, model.labels.size());
}

// Heads for pretraining may stay unread, as they do in transformers. Nothing inside the encoder may.
void finish_reading(const Checkpoint& checkpoint, Model& model) {
  checkpoint.require_all_read("embeddings.");
  checkpoint.require_all_read("encoder.");
  model.range = checkpoint.main_type();
}

void read_bert(const Config& config, const SentenceModules& modules, Model& model) {
  const std::string head = modules.declares_embedder ? "BertModel" : saved_class(config, "BertModel");
  if (head == "BertForSequenceClassification") {
    make_classifier(config, model);
  } else if (head != "BertModel" && head != "BertForMaskedLM" && head != "BertForPreTraining") {
    config["architectures"].unsupported(
        "BertModel, BertForMaskedLM and BertForPreTraining as embedders, and BertForSequenceClassification");
  }
  const BertShape shape = BertShape::from(config);
  TextPass& text = model.text.emplace(TextPass{});
  text.rules = {.tokenizer_folder = modules.encoder_folder,
                .lower_case = modules.lower_case,
                .tables = {shape.vocabulary, shape.positions, shape.token_types},
                .max_tokens = modules.max_tokens,
                .prompts = modules.prompts,
                .default_prompt_name = modules.default_prompt_name,
                .pools_prompt = modules.pools_prompt};
  if (model.output == Output::kVector) model.pooling = pooling_name(modules.pooling);
  model.normalizes = modules.normalizes;

  Checkpoint checkpoint(modules.encoder_folder, bert_tensor_name);
  Pass& pass = text.pass;
  pass.output(model.output == Output::kLogits
                  ? bert_classifier(pass, shape, checkpoint, static_cast<int>(model.labels.size()))
                  : modules.embedding(pass, bert_encoder(pass, shape, checkpoint, modules.reads())));
  finish_reading(checkpoint, model);
}

void read_vit(const Config& config, const SentenceModules& modules, Model& model) {
  if (modules.declares_embedder) config["model_type"].unsupported("only bert under sentence-transformers");
  if (saved_class(config, "ViTForImageClassification") != "ViTForImageClassification") {
    config["architectures"].unsupported("only ViTForImageClassification of the vit family");
  }
  make_classifier(config, model);
  const VitShape shape = VitShape::from(config);
  const ImageProcessor processor = ImageProcessor::read(modules.encoder_folder, shape.image);
  Pass& pass = model.image.emplace(ImagePass{.resize = shape.resize(processor)}).pass;

  Checkpoint checkpoint(modules.encoder_folder, vit_tensor_name);
  pass.output(vit_classifier(pass, shape, processor, checkpoint, static_cast<int>(model.labels.size())));
  finish_reading(checkpoint, model);
}

}  // namespace

std::vector<Task> Model::tasks() const {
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
  if (!options.pooling.empty()) fail(Code::kUnsupported, "the pooling of a model cannot be changed");
  const SentenceModules modules = SentenceModules::read(folder);
  Model model;
  const Config config = Config::read(modules.encoder_folder / "config.json");
  model.architecture = config["model_type"].string();
  const auto read_family = model.architecture == "bert"  ? read_bert
                           : model.architecture == "vit" ? read_vit
                                                         : nullptr;
  if (read_family == nullptr) config["model_type"].unsupported("bert and vit");
  config["auto_map"].require_empty();  // Python code of the model's own.
  config["quantization_config"].require_empty();
  read_family(config, modules, model);
  return model;
}

}  // namespace fuseline
