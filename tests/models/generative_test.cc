// Reading models that make text or pictures. The Python tests beside this hold them against their libraries.
#include <gmock/gmock.h>

#include <functional>
#include <numeric>

#include "kernels/include/memory_plan.h"
#include "models/model.h"
#include "models/vae.h"
#include "tests/models/tiny_models.h"

namespace fuseline::tiny {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class GenerativeTest : public testing::Test {
 protected:
  Model read(const std::string& pooling = "") const {
    return read_model(folder_.path(), {.pooling = pooling});
  }
  std::string refusal(const std::string& pooling = "") const {
    return outcome([&] { read(pooling); });
  }
  Generator generator_with(const Fields& settings) const {
    folder_.write("generation_config.json", json(settings));
    return read().generator.value();
  }

  Folder folder_;
};

TEST_F(GenerativeTest, T5GeneratesOnlyIfItHasADecoderAndIsNoEmbedder) {
  write_t5(folder_);
  EXPECT_THAT(read().tasks(), ElementsAre(Task::kGenerate, Task::kEmbed));
  EXPECT_THAT(read("mean").tasks(), ElementsAre(Task::kEmbed));
  for (const char* name : {"T5EncoderModel", "T5Model"}) {
    write_t5(folder_, {{"architectures", text("[\"{}\"]", name)}});
    EXPECT_THAT(read().tasks(), ElementsAre(Task::kEmbed));
  }
  Tensors encoder = t5_tensors();
  std::erase_if(encoder, [](const auto& tensor) { return tensor.first.starts_with("decoder."); });
  write_t5(folder_, {}, encoder);
  EXPECT_THAT(read().tasks(), ElementsAre(Task::kEmbed));
  write_t5(folder_);
  write_modules(folder_, {"Pooling"}, {{"pooling_mode_mean_tokens", "true"}});
  EXPECT_THAT(read().tasks(), ElementsAre(Task::kEmbed));
}

TEST_F(GenerativeTest, ReadsTheSettingsOfGeneration) {
  write_t5(folder_, {{"num_beams", "4"}, {"max_length", "20"}});
  EXPECT_THAT(read().generator.value().ignored_settings, ElementsAre("num_beams"));
  EXPECT_EQ(read().generator.value().max_new_tokens, std::nullopt);

  const Generator plain = generator_with({{"num_beams", "1"}, {"do_sample", "false"}, {"max_length", "300"}});
  EXPECT_THAT(plain.end_ids, ElementsAre(kSep));
  EXPECT_THAT(plain.ignored_settings, IsEmpty());
  EXPECT_EQ(plain.max_new_tokens, 299);

  const Generator rich = generator_with({{"eos_token_id", "[1, 7]"},
                                         {"max_new_tokens", "9"},
                                         {"max_length", "300"},
                                         {"do_sample", "true"},
                                         {"repetition_penalty", "1.2"},
                                         {"forced_eos_token_id", "0"},
                                         {"bad_words_ids", "[[5]]"},
                                         {"suppress_tokens", "[]"}});
  EXPECT_THAT(rich.end_ids, ElementsAre(1, 7));
  EXPECT_EQ(rich.max_new_tokens, 9);
  EXPECT_THAT(rich.ignored_settings,
              ElementsAre("do_sample", "repetition_penalty", "bad_words_ids", "forced_eos_token_id"));
}

TEST_F(GenerativeTest, T5RefusesByName) {
  write_t5(folder_);
  for (const auto& [key, value] : Fields{{"eos_token_id", "12"},
                                         {"decoder_start_token_id", "-1"},
                                         {"max_new_tokens", "0"},
                                         {"num_beams", "\"four\""}}) {
    folder_.write("generation_config.json", json({{key, value}}));
    EXPECT_THAT(refusal(), HasSubstr("generation_config.json: " + key));
    EXPECT_EQ(refusal("mean"), "ok");
  }
  folder_.write("generation_config.json", "{}");
  for (const auto& [layers, part] :
       Fields{{"0", "num_decoder_layers"}, {"1", "decoder.block.1."}, {"3", "decoder.block.2."}}) {
    write_t5(folder_, {{"num_decoder_layers", layers}});
    EXPECT_THAT(refusal(), HasSubstr(part));
  }
}

TEST_F(GenerativeTest, AnAutoencoderRefusesByName) {
  const std::vector<Fields::value_type> settings{
      {"_class_name", "\"UNet2DConditionModel\""},
      {"_class_name", "\"AutoencoderTiny\""},
      {"act_fn", "\"gelu\""},
      {"in_channels", "1"},
      {"out_channels", "4"},
      {"block_out_channels", "[]"},
      {"block_out_channels", "[8, 0]"},
      {"norm_num_groups", "3"},
      {"layers_per_block", "0"},
      {"down_block_types", R"(["DownEncoderBlock2D"])"},
      {"up_block_types", R"(["UpDecoderBlock2D", "AttnUpDecoderBlock2D"])"},
      {"scaling_factor", "0"},
      {"shift_factor", "\"none\""},
      {"quantization_config", R"({"bits": 4})"}};
  for (const auto& setting : settings) {
    write_autoencoder(folder_, {setting});
    EXPECT_THAT(refusal(), HasSubstr("config.json: " + setting.first)) << setting.second;
  }
  write_autoencoder(folder_, {{"latents_mean", "[0, 0, 0]"}, {"latents_std", "[1, 1, 1, 1]"}});
  EXPECT_THAT(refusal(), AllOf(HasSubstr("latents_mean"), HasSubstr("a list of 4")));
  write_autoencoder(folder_, {{"use_quant_conv", "false"}});
  EXPECT_THAT(refusal(), HasSubstr("quant_conv."));
  write_autoencoder(folder_);
  EXPECT_THAT(refusal("mean"), HasSubstr("--pooling"));
  EXPECT_THAT(read().tasks(), ElementsAre(Task::kDecodeLatents, Task::kEncodeImage));
  std::filesystem::remove(folder_.path() / "diffusion_pytorch_model.safetensors");
  EXPECT_THAT(refusal(), HasSubstr("neither diffusion_pytorch_model.safetensors nor"));
}

TEST_F(GenerativeTest, APipelineGivesItsAutoencoder) {
  namespace fs = std::filesystem;
  folder_.write("model_index.json", "{}");
  EXPECT_THAT(refusal(), HasSubstr("is a pipeline of diffusers with no vae/config.json"));

  const Folder outside;
  write_autoencoder(outside);
  fs::create_directory_symlink(outside.path(), folder_.path() / "vae");
  EXPECT_EQ(read().autoencoder.value().pixels_a_latent, 2);
  // A clone's links are its author's.
  folder_.write(".git", "");
  EXPECT_THAT(refusal(), HasSubstr("outside the repository"));
  EXPECT_THAT(outcome([&] { read_model(folder_.path() / "vae"); }), HasSubstr("outside the repository"));
}

// A plan reads no weight.
class Shapes final : public Weights {
 public:
  Tensor tensor(const std::string& /*name*/, const std::vector<int64_t>& shape) override {
    const int64_t rows = shape.size() > 1 ? shape.front() : 1;
    const int64_t count = std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
    return {.rows = rows, .columns = count / rows, .data = this};
  }
  bool has(const std::string& /*name*/) const override { return true; }
};

TEST(AutoencoderPlan, StableDiffusionDecodes768By1024InUnderAGibibyte) {
  const auto four = [](const char* item) { return text(R"(["{0}", "{0}", "{0}", "{0}"])", item); };
  const Config config = Config::parse(json({{"block_out_channels", "[128, 256, 512, 512]"},
                                            {"layers_per_block", "2"},
                                            {"down_block_types", four("DownEncoderBlock2D")},
                                            {"up_block_types", four("UpDecoderBlock2D")}}),
                                      "config.json");
  Shapes shapes;
  const Autoencoder model = read_autoencoder(config, shapes);
  const int64_t bytes = planned_bytes(model.decode, {.tokens = 96 * 128, .sequences = 1}, DType::kBF16);
  EXPECT_LT(bytes, int64_t{1} << 30);
  // The block that narrows from 256 channels to 128 holds its input, that input's norm, and one result.
  EXPECT_GE(bytes, int64_t{768} * 1024 * (256 + 256 + 128) * 2);
  EXPECT_LT(planned_bytes(model.encode, {.tokens = 768 * 1024, .sequences = 1}, DType::kBF16), 600 << 20);
}

}  // namespace
}  // namespace fuseline::tiny
