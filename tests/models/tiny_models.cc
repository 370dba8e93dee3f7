#include "tests/models/tiny_models.h"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <random>

namespace fuseline::tiny {
namespace {

constexpr int kLayers = 2;
constexpr int kIntermediate = 32;
constexpr int kPatch = 8;

// Wide enough for attention to be peaked.
void add(Tensors& tensors, const std::string& name, const std::vector<int64_t>& shape, float mean = 0) {
  std::seed_seq seed(name.begin(), name.end());
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal(mean, 0.3F);
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  std::vector<float> values(count);
  for (float& value : values) value = normal(generator);
  tensors[name] = {shape, values};
}

void add_norm(Tensors& tensors, const std::string& module, int columns = kHidden) {
  add(tensors, module + ".weight", {columns}, 1);
  add(tensors, module + ".bias", {columns});
}

// It keeps its input's deviation.
void add_conv(Tensors& tensors, const std::string& module, int outputs, int inputs, int side = 3) {
  add(tensors, module + ".weight", {outputs, inputs, side, side});
  for (float& weight : tensors[module + ".weight"].values)
    weight *= 3 / std::sqrt(static_cast<float>(inputs * side * side));
  add(tensors, module + ".bias", {outputs});
}

void add_block(Tensors& tensors, const std::string& module, int outputs, int inputs) {
  add_norm(tensors, module + ".norm1", inputs);
  add_conv(tensors, module + ".conv1", outputs, inputs);
  add_norm(tensors, module + ".norm2", outputs);
  add_conv(tensors, module + ".conv2", outputs, outputs);
  if (outputs != inputs) add_conv(tensors, module + ".conv_shortcut", outputs, inputs, 1);
}

void write_vocabulary(const Folder& folder) {
  folder.write("vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nblue\ndoor\ncat\nriver\nquery\n:\n");
}

Tensors layers(const std::string& attention, const std::string& first_norm, const std::string& second_norm) {
  Tensors tensors;
  for (int i = 0; i < kLayers; ++i) {
    const std::string layer = text("encoder.layer.{}.", i);
    for (const char* part : {"query", "key", "value"}) {
      add_linear(tensors, text("{}{}.{}", layer, attention, part), kHidden, kHidden);
    }
    add_linear(tensors, layer + "attention.output.dense", kHidden, kHidden);
    add_linear(tensors, layer + "intermediate.dense", kIntermediate, kHidden);
    add_linear(tensors, layer + "output.dense", kHidden, kIntermediate);
    add_norm(tensors, layer + first_norm);
    add_norm(tensors, layer + second_norm);
  }
  add_linear(tensors, "classifier", kLabels, kHidden);
  return tensors;
}

void write_model(const Folder& folder, Fields config, const Tensors& tensors) {
  config.insert({{"hidden_size", std::to_string(kHidden)},
                 {"num_hidden_layers", std::to_string(kLayers)},
                 {"num_attention_heads", "2"},
                 {"intermediate_size", std::to_string(kIntermediate)},
                 {"id2label", R"({"0": "tench", "1": "hen", "2": "otter"})"}});
  folder.write("config.json", json(config));
  folder.write("model.safetensors", safetensors(tensors));
}

}  // namespace

Folder::Folder() {
  std::string name = std::filesystem::temp_directory_path() / "fuseline-model-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail(Code::kInternal, "cannot make {}", name);
  path_ = name;
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

void Folder::write(const std::string& name, std::string_view bytes) const {
  const std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::filesystem::remove(file);  // A model that has the old file mapped keeps it.
  std::ofstream(file, std::ios::binary) << bytes;
}

std::string json(const Fields& fields) {
  std::string members;
  for (const auto& [key, value] : fields)
    members += text("{}\"{}\": {}", members.empty() ? "" : ", ", key, value);
  return text("{{{}}}", members);
}

std::string safetensors(std::string_view header, std::string_view data) {
  const uint64_t length = header.size();
  std::string bytes(sizeof length, 0);
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes.append(header).append(data);
}

std::string safetensors(const Tensors& tensors, DType type) {
  const Fields type_names = {{"fp32", "\"F32\""}, {"fp16", "\"F16\""}, {"bf16", "\"BF16\""}};
  Fields header = {{"__metadata__", R"({"format": "pt"})"}};
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    const size_t begin = data.size();
    data.resize(begin + tensor.values.size() * size_of(type));
    from_floats(type, tensor.values.data(), &data[begin], tensor.values.size());
    std::string shape;
    for (const int64_t size : tensor.shape) shape += text("{}{}", shape.empty() ? "" : ",", size);
    header[name] = json({{"dtype", type_names.at(std::string(dtype_name(type)))},
                         {"shape", text("[{}]", shape)},
                         {"data_offsets", text("[{},{}]", begin, data.size())}});
  }
  return safetensors(json(header), data);
}

void add_linear(Tensors& tensors, const std::string& module, int outputs, int inputs) {
  add(tensors, module + ".weight", {outputs, inputs});
  add(tensors, module + ".bias", {outputs});
}

Tensors bert_tensors() {
  Tensors tensors = layers("attention.self", "attention.output.LayerNorm", "output.LayerNorm");
  add(tensors, "embeddings.word_embeddings.weight", {kVocabulary, kHidden});
  add(tensors, "embeddings.position_embeddings.weight", {kPositions, kHidden});
  add(tensors, "embeddings.token_type_embeddings.weight", {2, kHidden});
  add_norm(tensors, "embeddings.LayerNorm");
  add_linear(tensors, "pooler.dense", kHidden, kHidden);
  return tensors;
}

Tensors vit_tensors() {
  Tensors tensors = layers("attention.attention", "layernorm_before", "layernorm_after");
  add(tensors, "embeddings.cls_token", {1, 1, kHidden});
  add(tensors, "embeddings.position_embeddings", {1, kImageRows, kHidden});
  add(tensors, "embeddings.patch_embeddings.projection.weight", {kHidden, 3, kPatch, kPatch});
  add(tensors, "embeddings.patch_embeddings.projection.bias", {kHidden});
  add_norm(tensors, "layernorm");
  return tensors;
}

Tensors renamed(const Tensors& tensors, std::string_view from, std::string_view to) {
  Tensors result;
  for (const auto& [old_name, tensor] : tensors) {
    std::string name = old_name;
    if (const size_t at = name.find(from); at != std::string::npos) name.replace(at, from.size(), to);
    result[name] = tensor;
  }
  return result;
}

void write_bert(const Folder& folder, Fields changes, const Tensors& tensors) {
  changes.insert({{"model_type", "\"bert\""},
                  {"architectures", "[\"BertModel\"]"},
                  {"vocab_size", std::to_string(kVocabulary)},
                  {"max_position_embeddings", std::to_string(kPositions)}});
  write_model(folder, changes, tensors);
  write_vocabulary(folder);
}

void write_vit(const Folder& folder, Fields changes, const Tensors& tensors) {
  changes.insert({{"model_type", "\"vit\""},
                  {"architectures", "[\"ViTForImageClassification\"]"},
                  {"image_size", std::to_string(kImageSide)},
                  {"patch_size", std::to_string(kPatch)}});
  write_model(folder, changes, tensors);
  folder.write("preprocessor_config.json", json({{"size", std::to_string(kImageSide)}}));
}

Tensors t5_tensors() {
  Tensors tensors;
  for (const char* table : {"shared.weight", "lm_head.weight"}) add(tensors, table, {kVocabulary, kHidden});
  for (const std::string stack : {"encoder", "decoder"}) {
    add(tensors, stack + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight", {32, 2});
    add(tensors, stack + ".final_layer_norm.weight", {kHidden}, 1);
    const int last = stack == "encoder" ? 1 : 2;
    for (int i = 0; i < kLayers; ++i) {
      const auto name = [&](int part, const std::string& module) {
        return text("{}.block.{}.layer.{}.{}.weight", stack, i, part, module);
      };
      for (int part = 0; part <= last; ++part) add(tensors, name(part, "layer_norm"), {kHidden}, 1);
      for (const std::string matrix : {"q", "k", "v", "o"}) {
        add(tensors, name(0, "SelfAttention." + matrix), {kHidden, kHidden});
        if (last == 2) add(tensors, name(1, "EncDecAttention." + matrix), {kHidden, kHidden});
      }
      add(tensors, name(last, "DenseReluDense.wi"), {kIntermediate, kHidden});
      add(tensors, name(last, "DenseReluDense.wo"), {kHidden, kIntermediate});
    }
  }
  return tensors;
}

void write_t5(const Folder& folder, Fields changes, const Tensors& tensors) {
  changes.insert({{"model_type", "\"t5\""},
                  {"architectures", "[\"T5ForConditionalGeneration\"]"},
                  {"vocab_size", std::to_string(kVocabulary)},
                  {"d_model", std::to_string(kHidden)},
                  {"d_kv", std::to_string(kHidden / 2)},
                  {"d_ff", std::to_string(kIntermediate)},
                  {"num_heads", "2"},
                  {"num_layers", std::to_string(kLayers)},
                  {"tie_word_embeddings", "false"},
                  {"decoder_start_token_id", "0"},
                  {"eos_token_id", std::to_string(kSep)}});
  folder.write("config.json", json(changes));
  folder.write("model.safetensors", safetensors(tensors));
  folder.write("tokenizer_config.json", json({{"tokenizer_class", "\"BertTokenizer\""},
                                              {"model_max_length", std::to_string(kPositions)}}));
  write_vocabulary(folder);
}

Tensors autoencoder_tensors() {
  constexpr int kNarrow = kHidden / 2;
  Tensors tensors;
  add_conv(tensors, "encoder.conv_in", kNarrow, 3);
  add_block(tensors, "encoder.down_blocks.0.resnets.0", kNarrow, kNarrow);
  add_conv(tensors, "encoder.down_blocks.0.downsamplers.0.conv", kNarrow, kNarrow);
  add_block(tensors, "encoder.down_blocks.1.resnets.0", kHidden, kNarrow);
  add_norm(tensors, "encoder.conv_norm_out");
  add_conv(tensors, "encoder.conv_out", 2 * kLatentChannels, kHidden);
  add_conv(tensors, "quant_conv", 2 * kLatentChannels, 2 * kLatentChannels, 1);

  add_conv(tensors, "post_quant_conv", kLatentChannels, kLatentChannels, 1);
  add_conv(tensors, "decoder.conv_in", kHidden, kLatentChannels);
  add_block(tensors, "decoder.up_blocks.0.resnets.0", kHidden, kHidden);
  add_block(tensors, "decoder.up_blocks.0.resnets.1", kHidden, kHidden);
  add_conv(tensors, "decoder.up_blocks.0.upsamplers.0.conv", kHidden, kHidden);
  add_block(tensors, "decoder.up_blocks.1.resnets.0", kNarrow, kHidden);
  add_block(tensors, "decoder.up_blocks.1.resnets.1", kNarrow, kNarrow);
  add_norm(tensors, "decoder.conv_norm_out", kNarrow);
  add_conv(tensors, "decoder.conv_out", 3, kNarrow);

  for (const std::string middle : {"encoder.mid_block.", "decoder.mid_block."}) {
    for (const char* block : {"resnets.0", "resnets.1"}) add_block(tensors, middle + block, kHidden, kHidden);
    add_norm(tensors, middle + "attentions.0.group_norm");
    for (const char* part : {"to_q", "to_k", "to_v", "to_out.0"})
      add_linear(tensors, text("{}attentions.0.{}", middle, part), kHidden, kHidden);
  }
  return tensors;
}

void write_autoencoder(const Folder& folder, Fields changes, const Tensors& tensors) {
  changes.insert({{"_class_name", "\"AutoencoderKL\""},
                  {"block_out_channels", text("[{}, {}]", kHidden / 2, kHidden)},
                  {"down_block_types", R"(["DownEncoderBlock2D", "DownEncoderBlock2D"])"},
                  {"up_block_types", R"(["UpDecoderBlock2D", "UpDecoderBlock2D"])"},
                  {"norm_num_groups", "4"}});
  folder.write("config.json", json(changes));
  folder.write("diffusion_pytorch_model.safetensors", safetensors(tensors));
}

void write_modules(const Folder& folder, const std::vector<std::string>& classes, const Fields& pooling) {
  std::string list = R"({"path": "", "type": "sentence_transformers.models.Transformer"})";
  for (size_t i = 0; i < classes.size(); ++i) {
    list += text(R"(, {{"path": "{0}_{1}", "type": "sentence_transformers.models.{1}"}})", i + 1, classes[i]);
  }
  folder.write("modules.json", text("[{}]", list));
  folder.write("1_Pooling/config.json", json(pooling));
}

std::string describe(const Status& status) {
  return status.ok() ? "ok" : text("{}: {}", code_name(status.code), status.message);
}

std::string outcome(const std::function<void()>& action) {
  try {
    action();
  } catch (...) {
    return describe(current_status());
  }
  return "ok";
}

}  // namespace fuseline::tiny
