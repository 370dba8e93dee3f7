#include "models/model.h"

#include "models/bert.h"
#include "models/checkpoint.h"
#include "models/vit.h"

namespace fuseline {
namespace {

// The class that saved the checkpoint, which says what head it has.
std::string saved_class(const Config& config, std::string_view fallback) {
  const std::vector<Config> classes = config["architectures"].items();
  return classes.empty() ? std::string(fallback) : classes.front().string();
}

void make_classifier(const Config& config, Model& model) {
  model.task = Task::kClassify;
  model.labels = read_labels(config);
  model.scoring = read_scoring(config, model.labels.size());
}

// Heads for pretraining may stay unread, as they do in transformers. Nothing inside the encoder may.
void finish_reading(const Checkpoint& checkpoint, Model& model) {
  checkpoint.require_all_read("embeddings.");
  checkpoint.require_all_read("encoder.");
  model.stored_type = checkpoint.main_type();
}

void read_bert(const Config& config, Model& model) {
  const SentenceModules& modules = model.modules;
  const std::string head = modules.declares_embedder ? "BertModel" : saved_class(config, "BertModel");
  if (head == "BertForSequenceClassification") {
    make_classifier(config, model);
  } else if (head != "BertModel" && head != "BertForMaskedLM" && head != "BertForPreTraining") {
    config["architectures"].unsupported(
        "BertModel, BertForMaskedLM and BertForPreTraining as embedders, and BertForSequenceClassification");
  }
  const BertShape shape = BertShape::from(config);
  model.tables = {
      .vocabulary = shape.vocabulary, .positions = shape.positions, .token_types = shape.token_types};

  Checkpoint checkpoint(modules.encoder_folder, bert_tensor_name);
  Pass& pass = model.pass;
  pass.output(model.task == Task::kClassify
                  ? bert_classifier(pass, shape, checkpoint, static_cast<int>(model.labels.size()))
                  : modules.embedding(pass, bert_encoder(pass, shape, checkpoint, modules.reads())));
  finish_reading(checkpoint, model);
}

void read_vit(const Config& config, Model& model) {
  if (model.modules.declares_embedder)
    config["model_type"].unsupported("only bert under sentence-transformers");
  if (saved_class(config, "ViTForImageClassification") != "ViTForImageClassification") {
    config["architectures"].unsupported("only ViTForImageClassification of the vit family");
  }
  make_classifier(config, model);
  const VitShape shape = VitShape::from(config);
  const ImageProcessor processor = ImageProcessor::read(model.modules.encoder_folder, shape.image);
  model.resize = shape.resize(processor);

  Checkpoint checkpoint(model.modules.encoder_folder, vit_tensor_name);
  model.pass.output(
      vit_classifier(model.pass, shape, processor, checkpoint, static_cast<int>(model.labels.size())));
  finish_reading(checkpoint, model);
}

}  // namespace

Model read_model(const std::filesystem::path& folder) {
  Model model{.modules = SentenceModules::read(folder)};
  const Config config = Config::read(model.modules.encoder_folder / "config.json");
  model.architecture = config["model_type"].string();
  const auto read_family = model.architecture == "bert"  ? read_bert
                           : model.architecture == "vit" ? read_vit
                                                         : nullptr;
  if (read_family == nullptr) config["model_type"].unsupported("bert and vit");
  config["auto_map"].require_empty();  // Python code of the model's own.
  config["quantization_config"].require_empty();
  read_family(config, model);
  return model;
}

}  // namespace fuseline
