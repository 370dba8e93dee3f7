// What each family makes of its config. The end-to-end tests hold their results against transformers.
#include <gmock/gmock.h>

#include <functional>
#include <numeric>

#include "models/family.h"
#include "models/image_processor.h"
#include "models/model.h"
#include "models/vocabulary.h"
#include "models/yes_or_no.h"
#include "tests/models/tiny_models.h"

namespace fuseline::tiny {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatEq;
using testing::HasSubstr;
using testing::StartsWith;

class ZeroWeights final : public Weights {
 public:
  Tensor tensor(const std::string& /*name*/, const std::vector<int64_t>& shape) override {
    const int64_t count = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    const int64_t rows = shape.size() > 1 ? shape.front() : 1;
    return Tensor::from(std::vector<float>(count), rows, count / rows);
  }
  bool has(const std::string& /*name*/) const override { return true; }
};

// The pass of a model of three small layers, with its sequence head if it has one.
Pass recorded(const std::string& type, Fields fields) {
  fields.insert({{"model_type", text("\"{}\"", type)},
                 {"vocab_size", "4"},
                 {"head_dim", "4"},
                 {"num_key_value_heads", "2"}});
  for (const char* key : {"num_hidden_layers", "num_layers", "n_layers"}) fields.insert({key, "3"});
  for (const char* key : {"num_attention_heads", "num_heads", "n_heads"}) fields.insert({key, "2"});
  for (const char* key : {"hidden_size", "d_model", "dim", "intermediate_size", "d_ff"})
    fields.insert({key, "8"});
  ZeroWeights weights;
  const SentenceModules modules;
  Draft draft{.config = Config::parse(json(fields), "config.json"), .weights = weights, .modules = modules};
  const Family family = family_of(draft.config);
  const Encoder encoder =
      (family.text_encoder != nullptr ? family.text_encoder : family.image_encoder)(draft);
  draft.pass.output(family.sequence_head != nullptr ? family.sequence_head(draft, encoder)
                                                    : encoder(Reads::kEveryToken));
  return draft.pass;
}

// A layer's reach, or -1.
std::vector<int> reaches(const Pass& pass) {
  std::vector<int> found;
  for (const Step& step : pass.steps()) {
    if (const auto* op = std::get_if<Attention>(&step.op)) found.push_back(op->reach.value_or(-1));
  }
  return found;
}

// A layer's second frequency, which at a head size of 4 is 1 / sqrt(theta).
std::vector<float> slow_frequencies(const Pass& pass) {
  std::vector<float> found;
  for (const Step& step : pass.steps()) {
    const auto* op = std::get_if<Linear>(&step.op);
    if (op != nullptr && op->rotary) found.push_back(op->rotary.frequencies.at(1));
  }
  return found;
}

TEST(Families, RefuseByName) {
  const std::vector<std::array<std::string, 3>> settings = {
      {"roberta", "position_embedding_type", "\"relative_key\""},
      {"xlm-roberta", "pad_token_id", "511"},
      {"camembert", "is_decoder", "true"},
      {"distilbert", "activation", "\"mish\""},
      {"distilbert", "n_heads", "3"},
      {"mpnet", "relative_attention_num_buckets", "16"},
      {"modernbert", "rope_scaling", R"({"rope_type": "yarn", "factor": 2})"},
      {"modernbert", "rope_parameters", R"({"sliding_attention": {"rope_type": "dynamic"}})"},
      {"modernbert", "layer_types", R"(["full_attention"])"},
      {"modernbert", "layer_types", R"(["full_attention", "chunked_attention", "full_attention"])"},
      {"modernbert", "classifier_pooling", "\"max\""},
      {"modernbert", "is_causal", "true"},
      {"qwen3", "rope_scaling", R"({"type": "yarn"})"},
      {"qwen3", "rope_scaling", R"({"type": "linear", "factor": 0})"},
      {"qwen3", "rope_theta", "-1"},
      {"qwen3", "partial_rotary_factor", "0.5"},
      {"qwen3", "attention_bias", "true"},
      {"qwen3", "is_causal", "false"},
      {"qwen3", "use_bidirectional_attention", "true"},
      {"qwen3", "num_key_value_heads", "3"},
      {"qwen3", "head_dim", "5"},
      {"qwen3", "layer_types", R"(["full_attention", "sliding_attention", "full_attention"])"},
      {"gemma3_text", "attn_logit_softcapping", "50.0"},
      {"gemma3_text", "per_layer_config", R"({"0": {"head_dim": 8}})"},
      {"t5", "feed_forward_proj", "\"gated-mish\""},
      {"t5", "relative_attention_max_distance", "8"},
      {"t5", "is_decoder", "true"},
      {"dinov2", "mlp_ratio", "0"},
      {"dinov2", "image_size", "[224, 112]"},
  };
  for (const auto& setting : settings) {
    const std::string& type = setting[0];
    EXPECT_EQ(outcome([&] { recorded(type, {}); }), "ok");
    EXPECT_THAT(outcome([&] { recorded(type, {{setting[1], setting[2]}}); }),
                HasSubstr("config.json: " + setting[1]))
        << type << " " << setting[2];
  }
}

TEST(Families, ModernBertReadsBothFormats) {
  const Pass old = recorded("modernbert", {{"global_attn_every_n_layers", "2"},
                                           {"local_attention", "10"},
                                           {"global_rope_theta", "100"},
                                           {"local_rope_theta", "4"}});
  const Pass current = recorded(
      "modernbert", {{"layer_types", R"(["full_attention", "sliding_attention", "full_attention"])"},
                     {"local_attention", "10"},
                     {"rope_parameters",
                      R"({"full_attention": {"rope_theta": 100}, "sliding_attention": {"rope_theta": 4}})"}});
  for (const Pass& pass : {old, current}) {
    EXPECT_THAT(reaches(pass), ElementsAre(-1, 5, -1));
    EXPECT_THAT(slow_frequencies(pass), ElementsAre(FloatEq(0.1F), 0.5, FloatEq(0.1F)));
  }
  EXPECT_THAT(
      slow_frequencies(recorded("modernbert", {{"global_rope_theta", "4"}, {"local_rope_theta", "null"}})),
      ElementsAre(0.5, 0.5, 0.5));
}

TEST(Families, GemmaScalesOnlyItsGlobalLayers) {
  Fields fields = {{"sliding_window_pattern", "2"},
                   {"sliding_window", "10"},
                   {"rope_theta", "16"},
                   {"rope_local_base_freq", "4"},
                   {"rope_scaling", R"({"rope_type": "linear", "factor": 2})"}};
  EXPECT_THAT(slow_frequencies(recorded("gemma3_text", fields)), ElementsAre(0.5, 0.125, 0.5));
  EXPECT_THAT(reaches(recorded("gemma3_text", fields)), ElementsAre(9, -1, 9));
  fields["use_bidirectional_attention"] = "true";
  EXPECT_THAT(reaches(recorded("gemma3_text", fields)), ElementsAre(5, -1, 5));
}

TEST(Families, QwenHasWindowsOnlyIfAsked) {
  Fields fields = {{"sliding_window", "10"}, {"max_window_layers", "1"}};
  EXPECT_THAT(reaches(recorded("qwen3", fields)), ElementsAre(-1, -1, -1));
  fields["use_sliding_window"] = "true";
  EXPECT_THAT(reaches(recorded("qwen3", fields)), ElementsAre(-1, 9, 9));
}

TEST(Families, T5NeedsTheRangeOfBf16) {
  const Folder folder;
  write_bert(folder);
  EXPECT_EQ(read_model(folder.path()).range, DType::kF32);

  const std::string layer = "encoder.block.0.layer.";
  Tensors tensors = {{"shared.weight", {{1, 1}, {1}}},
                     {layer + "0.SelfAttention.relative_attention_bias.weight", {{4, 1}, {1, 2, 3, 4}}}};
  for (const char* name : {"0.SelfAttention.q", "0.SelfAttention.k", "0.SelfAttention.v", "0.SelfAttention.o",
                           "1.DenseReluDense.wi", "1.DenseReluDense.wo"}) {
    tensors[layer + name + ".weight"] = {{1, 1}, {1}};
  }
  for (const std::string& name :
       {layer + "0.layer_norm", layer + "1.layer_norm", std::string("encoder.final_layer_norm")}) {
    tensors[name + ".weight"] = {{1}, {1}};
  }
  folder.write("model.safetensors", safetensors(tensors));
  folder.write("config.json",
               R"({"model_type": "t5", "num_layers": 1, "num_heads": 1, "d_model": 1, "d_kv": 1,
      "d_ff": 1, "vocab_size": 1, "relative_attention_num_buckets": 4})");
  EXPECT_EQ(read_model(folder.path()).range, DType::kBF16);
}

TEST(TextRules, CompleteTheIds) {
  const auto completed = [](const TextRules& rules, std::vector<int32_t> ids) {
    rules.complete(ids);
    return ids;
  };
  EXPECT_THAT(completed({}, {5, 9, 7}), ElementsAre(5, 9, 7));
  EXPECT_THAT(completed({.tables = {.positions = 4}, .padding_id = 1}, {5, 9}), ElementsAre(5, 9, 1, 1));
  EXPECT_THAT(completed({.end_id = 7}, {5, 7, 9, 7}), ElementsAre(5, 7));
  EXPECT_THAT(completed({.end_id = 7}, {5, 9}), ElementsAre(5));
  EXPECT_THAT(completed({.ends_at_largest_id = true}, {5, 9, 7, 9}), ElementsAre(5, 9));
  EXPECT_THAT(completed({.trailing_id = 7}, {7, 5, 7, 7}), ElementsAre(7, 5));
  EXPECT_THAT(completed({.trailing_id = 7}, {7, 7}), ElementsAre(7));
}

TEST(Rerankers, TakeOnlyTheChatTemplateTheyKnow) {
  const Folder folder;
  const SentenceModules modules{.encoder_folder = folder.path()};
  const PairTemplate known = PairTemplate::yes_or_no();
  const auto instruction = [&] {
    return template_of_language_model(modules).value_or(PairTemplate{}).default_instruction;
  };
  folder.write("chat_template.jinja", "{% for message in messages %}{{ message.content }}{% endfor %}");
  EXPECT_EQ(instruction(), known.default_instruction);

  const std::string body = known.body(R"({{ of("system") | default("Find cats") }})", R"({{ of("query") }})",
                                      R"({{ of("document") }})");
  folder.write("chat_template.jinja",
               "{%- set of = role -%}\r\n" + known.prefix + body + known.suffix + "\r\n");
  EXPECT_EQ(instruction(), "Find cats");

  folder.write("chat_template.jinja", known.prefix + body + "Relevant?" + known.suffix + "\n");
  EXPECT_THAT(outcome(instruction), AllOf(StartsWith("unsupported"), HasSubstr("chat template")));
}

TEST(Rerankers, KnowAConvertedClassifierByItsWeights) {
  const Folder folder;
  const SentenceModules modules{.encoder_folder = folder.path()};
  const Tensor words = Tensor::from({9, 9, 1, 2, 4, 1}, 3, 2);
  EXPECT_THAT(outcome([&] { yes_less_no(modules, words); }), HasSubstr("--pooling lasttoken"));
  folder.write("tokenizer.json", R"({"model": {"vocab": {"a": 0, "no": 1, "yes": 2}}})");
  EXPECT_THAT(yes_less_no(modules, words).floats(), ElementsAre(3, -1));
  EXPECT_TRUE(template_of_classifier(modules, Tensor::from({3.01F, -1}, 1, 2), words));
  EXPECT_FALSE(template_of_classifier(modules, Tensor::from({-3, 1}, 1, 2), words));
  EXPECT_FALSE(template_of_classifier(modules, Tensor::from({3, 1}, 1, 2), words));
}

TEST(Vocabulary, FindsThePaddingToken) {
  const Folder folder;
  EXPECT_THAT(outcome([&] { padding_token_id(folder.path()); }),
              HasSubstr("tokenizer_config.json: pad_token is missing"));
  folder.write("special_tokens_map.json", R"({"pad_token": {"content": "</s>"}})");
  folder.write("tokenizer.json", R"({"model": {"vocab": [["<pad>", 0], ["</s>", 0]]}})");
  EXPECT_EQ(padding_token_id(folder.path()), 1);
  folder.write("tokenizer_config.json",
               R"({"pad_token": "_", "added_tokens_decoder": {"7": {"content": "_"}}})");
  EXPECT_EQ(padding_token_id(folder.path()), 7);
}

TEST(ImageProcessors, CropAsTheirClassesDo) {
  const auto read = [](const char* settings) {
    return processing_of(Config::parse(settings, "f"), "CLIP", std::nullopt);
  };
  const auto sizes = [&](const char* settings) {
    const Resize r = read(settings);
    return std::array{r.width, r.height, r.short_side, r.uncropped_width, r.uncropped_height};
  };
  EXPECT_THAT(sizes("{}"), ElementsAre(224, 224, 224, 0, 0));
  EXPECT_THAT(sizes(R"({"feature_extractor_type": "CLIPFeatureExtractor", "size": 40, "crop_size": 32})"),
              ElementsAre(32, 32, 40, 0, 0));
  EXPECT_THAT(sizes(R"({"size": {"height": 50, "width": 40}, "crop_size": {"height": 30, "width": 20}})"),
              ElementsAre(20, 30, 0, 40, 50));
  EXPECT_THAT(outcome([&] { read(R"({"size": 100})"); }), HasSubstr("f: crop_size"));
  EXPECT_THAT(outcome([&] { read(R"({"do_center_crop": false})"); }), HasSubstr("f: size"));
  EXPECT_THAT(outcome([&] { read(R"({"size": {"shortest_edge": 224, "longest_edge": 300}})"); }),
              HasSubstr("f: size.longest_edge"));
}

}  // namespace
}  // namespace fuseline::tiny
