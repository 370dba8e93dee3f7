// What the JSON files say, and that a setting which cannot be honoured stops the load by name.
#include <gmock/gmock.h>

#include "models/model.h"
#include "models/precision.h"
#include "tests/models/tiny_models.h"

namespace fuseline::tiny {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::Pair;
using testing::StartsWith;

std::string reading(const Folder& folder) {
  return outcome([&] { read_model(folder.path()); });
}

TextRules rules_of(const Model& model) { return model.text.value_or(TextPass{}).rules; }

using Settings = std::vector<std::pair<std::string, std::string>>;

// `write` puts one setting into `file`.
void expect_each_refused(const Folder& folder, const std::string& file, const Settings& settings,
                         const std::function<void(const Fields&)>& write) {
  for (const auto& [key, value] : settings) {
    write({{key, value}});
    EXPECT_THAT(reading(folder), HasSubstr(text("{}: {}", file, key))) << value;
  }
  write({});
  EXPECT_EQ(reading(folder), "ok");
}

TEST(Configs, BertRefusesByName) {
  const Folder folder;
  expect_each_refused(folder, "config.json",
                      {{"model_type", "\"mamba\""},
                       {"model_type", "null"},
                       {"architectures", "[\"BertForQuestionAnswering\"]"},
                       {"position_embedding_type", "\"relative_key\""},
                       {"is_decoder", "true"},
                       {"add_cross_attention", "true"},
                       {"hidden_act", "\"mish\""},
                       {"hidden_size", "\"16\""},
                       {"hidden_size", "0"},
                       {"num_hidden_layers", "1.5"},
                       {"num_attention_heads", "3"},
                       {"layer_norm_eps", "-1"},
                       {"pruned_heads", R"({"0": [1]})"},
                       {"quantization_config", R"({"bits": 4})"},
                       {"auto_map", R"({"AutoModel": "custom.Model"})"}},
                      [&](const Fields& fields) { write_bert(folder, fields); });
}

TEST(Configs, VitRefusesByName) {
  const Folder folder;
  expect_each_refused(folder, "config.json",
                      {{"architectures", "[\"ViTForTokenClassification\"]"},
                       {"num_channels", "1"},
                       {"patch_size", "[8, 4]"},
                       {"patch_size", "32"},
                       {"head_dim", "4"},
                       {"id2label", R"({"0": "a", "1": "b", "7": "c"})"},
                       {"problem_type", "\"ranking\""}},
                      [&](const Fields& fields) { write_vit(folder, fields); });
  expect_each_refused(folder, "preprocessor_config.json",
                      {{"size", "224"},
                       {"size", R"({"shortest_edge": 16})"},
                       {"resample", "1"},
                       {"do_resize", "false"},
                       {"do_center_crop", "true"},
                       {"image_std", "[0.5, 0, 0.5]"},
                       {"image_mean", "[0.5]"},
                       {"image_processor_type", "\"ConvNextImageProcessor\""}},
                      [&](Fields fields) {
                        fields.insert({"size", "16"});
                        folder.write("preprocessor_config.json", json(fields));
                      });
}

TEST(Configs, SentenceModulesRefuseByName) {
  const Folder folder;
  write_bert(folder);
  expect_each_refused(folder, "1_Pooling/config.json",
                      {{"pooling_mode", "\"median\""},
                       {"pooling_mode", R"(["cls", "median"])"},
                       {"pooling_mode", "[]"},
                       {"include_prompt", "0"}},
                      [&](const Fields& fields) { write_modules(folder, {"Pooling"}, fields); });
  const std::map<std::string, Settings> files = {
      {"sentence_bert_config.json",
       {{"transformer_task", "\"fill-mask\""},
        {"transformer_task", "\"retrieval\""},
        {"modality_config", R"({"message": {"method": "forward"}})"},
        {"modality_config", R"({"text": {"method_output_name": "pooler_output"}})"},
        {"query_length", "32"},
        {"tokenizer_args", R"({"a": 1})"}}},
      {"config_sentence_transformers.json",
       {{"model_type", "\"MultiVectorEncoder\""},
        {"truncate_dim", "0"},
        {"default_prompt_name", "\"absent\""}}},
  };
  for (const auto& file : files) {
    expect_each_refused(folder, file.first, file.second,
                        [&](const Fields& fields) { folder.write(file.first, json(fields)); });
  }

  write_modules(folder, {"Pooling", "LSTM"});
  EXPECT_THAT(reading(folder), AllOf(StartsWith("unsupported"), HasSubstr("modules.json: [2].type")));
  write_modules(folder, {"Pooling", "Normalize", "Dense"});
  EXPECT_THAT(reading(folder), HasSubstr("modules.json: [3].type"));
  write_modules(folder, {});
  EXPECT_THAT(reading(folder), HasSubstr("a Pooling module after the Transformer"));
}

TEST(Configs, WeightsMustFitTheConfig) {
  const Folder folder;
  write_bert(folder, {{"num_hidden_layers", "3"}});
  EXPECT_THAT(reading(folder), HasSubstr("no tensor encoder.layer.2.attention."));
  write_bert(folder, {{"num_hidden_layers", "1"}});
  EXPECT_THAT(reading(folder), AllOf(HasSubstr("tensor encoder.layer.1."), HasSubstr("no place for it")));
  write_bert(folder, {{"vocab_size", "13"}});
  EXPECT_THAT(reading(folder),
              HasSubstr("word_embeddings.weight is [12, 16], but config.json calls for [13, 16]"));
}

TEST(Configs, FilesAreReadAsEditorsSaveThem) {
  EXPECT_EQ(Config::parse("\xEF\xBB\xBF{\r\n\"hidden_size\": 16.0\r\n}\r\n", "f")["hidden_size"].size(), 16);
  const Folder folder;
  EXPECT_THAT(reading(folder), AllOf(StartsWith("not_found"), HasSubstr("config.json")));
  folder.write("config.json", "{\n\"a\": 1,\n}");
  EXPECT_THAT(reading(folder), AllOf(HasSubstr("config.json is not valid JSON"), HasSubstr("line 3")));

  // A link into a cache whose blob is gone must not turn the model into a plain BERT.
  write_bert(folder);
  std::filesystem::create_symlink("gone", folder.path() / "modules.json");
  EXPECT_THAT(reading(folder), AllOf(StartsWith("not_found"), HasSubstr("modules.json")));
}

TEST(Configs, APlainBertIsAMeanPooledEmbedder) {
  const Folder folder;
  write_bert(folder, {{"architectures", "[\"BertForMaskedLM\"]"}});
  const Model model = read_model(folder.path());
  EXPECT_EQ(model.output, Output::kVector);
  EXPECT_EQ(model.pooling, "mean");
  EXPECT_FALSE(model.normalizes);
}

TEST(Configs, BothFormatsOfSentenceTransformersAreRead) {
  const Folder folder;
  write_bert(folder, {{"architectures", "[\"BertForSequenceClassification\"]"}});
  write_modules(folder, {"Pooling", "Normalize"},
                {{"pooling_mode_max_tokens", "true"}, {"pooling_mode_cls_token", "false"}});
  folder.write("sentence_bert_config.json", R"({"max_seq_length": 9, "do_lower_case": true})");
  const Model old = read_model(folder.path());
  EXPECT_EQ(old.output, Output::kVector);
  EXPECT_EQ(old.pooling, "max");
  EXPECT_EQ(rules_of(old).max_tokens, 9);
  EXPECT_TRUE(rules_of(old).lower_case && old.normalizes);

  folder.write("modules.json", R"([
      {"path": "", "type": "sentence_transformers.base.modules.transformer.Transformer"},
      {"path": "1_Pooling", "type": "sentence_transformers.sentence_transformer.modules.pooling.Pooling"}])");
  folder.write("1_Pooling/config.json", R"({"pooling_mode": "lasttoken", "include_prompt": true})");
  folder.write("sentence_bert_config.json", R"({"transformer_task": "feature-extraction",
      "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}})");
  folder.write("config_sentence_transformers.json",
               R"({"prompts": {"q": "query: "}, "default_prompt_name": "q"})");
  const Model current = read_model(folder.path());
  EXPECT_EQ(current.pooling, "lasttoken");
  EXPECT_FALSE(current.normalizes || rules_of(current).max_tokens);
  EXPECT_THAT(rules_of(current).prompts,
              ElementsAre(Pair("document", ""), Pair("q", "query: "), Pair("query", "")));
  EXPECT_EQ(rules_of(current).default_prompt_name, "q");

  folder.write("1_Pooling/config.json", R"({"include_prompt": false})");
  EXPECT_FALSE(rules_of(read_model(folder.path())).pools_prompt);
}

TEST(Configs, ThePoolingOptionOverridesTheFiles) {
  const Folder folder;
  write_bert(folder, {{"architectures", "[\"BertForSequenceClassification\"]"}});
  EXPECT_THAT(read_model(folder.path()).tasks(), ElementsAre(Task::kClassify));
  EXPECT_THAT(read_model(folder.path(), {.pooling = "cls"}).tasks(), ElementsAre(Task::kEmbed));

  write_modules(folder, {"Pooling", "Normalize"}, {{"pooling_mode", "\"max\""}});
  const Model model = read_model(folder.path(), {.pooling = "lasttoken+mean"});
  EXPECT_EQ(model.pooling, "lasttoken+mean");
  EXPECT_TRUE(model.normalizes);

  const auto with = [&](const char* pooling) {
    return outcome([&] { read_model(folder.path(), {.pooling = pooling}); });
  };
  EXPECT_THAT(with("cls+"), StartsWith("invalid_argument: the pooling is \"cls+\""));
  EXPECT_THAT(with("splade"), HasSubstr("no tensor cls.predictions"));
  std::filesystem::remove(folder.path() / "modules.json");
  write_vit(folder);
  EXPECT_THAT(with("splade"), AllOf(StartsWith("unsupported"), HasSubstr("--pooling")));
}

TEST(Configs, TheImageProcessorBecomesOneScaleAndShift) {
  const Folder folder;
  write_vit(folder);
  folder.write("preprocessor_config.json", R"({"size": {"height": 16, "width": 16}, "resample": 3,
      "image_mean": [0.1, 0.2, 0.3], "image_std": [0.5, 0.25, 2]})");
  const Resize resize = read_model(folder.path()).image.value_or(ImagePass{}).resize;
  EXPECT_EQ(resize.filter, Filter::kBicubic);
  EXPECT_THAT(resize.scale, ElementsAre(FloatEq(2 / 255.F), FloatEq(4 / 255.F), FloatEq(0.5F / 255)));
  EXPECT_THAT(resize.shift, ElementsAre(FloatEq(-0.2F), FloatEq(-0.8F), FloatEq(-0.15F)));

  folder.write("preprocessor_config.json", R"({"size": 16, "do_normalize": false, "do_rescale": false})");
  const Resize plain = read_model(folder.path()).image.value_or(ImagePass{}).resize;
  EXPECT_THAT(plain.scale, ElementsAre(1, 1, 1));
  EXPECT_THAT(plain.shift, ElementsAre(0, 0, 0));
}

TEST(Labels, FollowTheConfig) {
  EXPECT_THAT(read_labels(Config::parse("{}", "f")), ElementsAre("LABEL_0", "LABEL_1"));
  EXPECT_THAT(read_labels(Config::parse(R"({"id2label": {"1": "é", "0": 5}})", "f")), ElementsAre("5", "é"));
  EXPECT_EQ(read_scoring(Config::parse("{}", "f"), 2), Scoring::kSoftmax);
  EXPECT_EQ(read_scoring(Config::parse("{}", "f"), 1), Scoring::kSigmoid);
  EXPECT_EQ(read_scoring(Config::parse(R"({"problem_type": "regression"})", "f"), 1), Scoring::kRaw);
  EXPECT_EQ(read_scoring(Config::parse(R"({"problem_type": "multi_label_classification"})", "f"), 4),
            Scoring::kSigmoid);
}

TEST(Labels, ScoresStayFiniteForLargeLogits) {
  std::vector<float> logits = {-3000, 1000, 1000};
  apply_scoring(Scoring::kSoftmax, logits);
  EXPECT_THAT(logits, ElementsAre(0, 0.5, 0.5));
  logits = {-3000, 0, 1000};
  apply_scoring(Scoring::kSigmoid, logits);
  EXPECT_THAT(logits, ElementsAre(0, 0.5, 1));
}

TEST(Precision, AutoKeepsTheRangeOfABf16Checkpoint) {
  const DeviceInfo gpu{.id = "cuda:0", .precisions = {DType::kF16, DType::kBF16}};
  const DeviceInfo cpu{.id = "cpu", .precisions = {DType::kF32}};
  EXPECT_EQ(choose_precision("auto", gpu, DType::kF32), DType::kF16);
  EXPECT_EQ(choose_precision("auto", gpu, DType::kBF16), DType::kBF16);
  EXPECT_EQ(choose_precision("fp16", gpu, DType::kBF16), DType::kF16);
  EXPECT_EQ(choose_precision("auto", cpu, DType::kBF16), DType::kF32);
  EXPECT_EQ(outcome([&] { choose_precision("int8", gpu); }),
            "unsupported: cuda:0 does not compute in int8; use --precision auto, fp16 or bf16");
  EXPECT_THAT(outcome([&] { choose_precision("fast", cpu); }), StartsWith("invalid_argument"));
}

TEST(Precision, TakesAnyCaseAndTheNamesOfTorch) {
  const DeviceInfo any{.id = "reference", .precisions = {DType::kF32, DType::kF16, DType::kBF16}};
  for (const char* name : {"AUTO", "FP32", "float32"}) EXPECT_EQ(choose_precision(name, any), DType::kF32);
  for (const char* name : {"Fp16", "float16", "half"}) EXPECT_EQ(choose_precision(name, any), DType::kF16);
  for (const char* name : {"BF16", "bfloat16"}) EXPECT_EQ(choose_precision(name, any), DType::kBF16);
}

}  // namespace
}  // namespace fuseline::tiny
