// Stable Diffusion's VAE: levels of residual blocks, each half the size of the last, and at the smallest one
// attention head over all pixels.
#include "models/vae.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/status.h"

namespace fuseline {
namespace {

struct VaeShape {
  std::vector<int> channels;  // Of each level, the largest picture's first.
  int blocks = 0;             // A level of the encoder. The decoder has one more.
  int groups = 0;
  int latent_channels = 0;
  bool attends = true;
  bool quant_conv = true;
  bool post_quant_conv = true;
};

VaeShape vae_shape(const Config& config) {
  constexpr int kMostLevels = 8;
  const auto count = [](const Config& value, int fallback, int most) {
    return value ? static_cast<int>(value.integer(1, most)) : fallback;
  };
  VaeShape shape{.blocks = count(config["layers_per_block"], 1, 64),
                 .groups = config["norm_num_groups"].size_or(32),
                 .latent_channels = count(config["latent_channels"], 4, 1 << 14),
                 .attends = config["mid_block_add_attention"].flag_or(true),
                 .quant_conv = config["use_quant_conv"].flag_or(true),
                 .post_quant_conv = config["use_post_quant_conv"].flag_or(true)};
  const Config widths = config["block_out_channels"];
  for (const Config& width : widths.items())
    shape.channels.push_back(static_cast<int>(width.integer(1, 1 << 14)));
  if (!widths) shape.channels = {64};
  const size_t levels = shape.channels.size();
  if (levels < 1 || levels > kMostLevels) widths.invalid(text("a list of 1 to {} widths", kMostLevels));
  if (std::ranges::any_of(shape.channels, [&](int width) { return width % shape.groups != 0; }))
    config["norm_num_groups"].invalid("a divisor of each of block_out_channels");

  for (const auto& [key, type] : {std::pair("down_block_types", "DownEncoderBlock2D"),
                                  std::pair("up_block_types", "UpDecoderBlock2D")}) {
    const std::vector<Config> types = config[key].items();
    if ((config[key] ? types.size() : 1) != levels)
      config[key].invalid(text("a list of {}, one for each of block_out_channels", levels));
    for (const Config& each : types) each.require_string(type);
  }
  for (const char* key : {"in_channels", "out_channels"}) {
    if (config[key].size_or(3) != 3) config[key].unsupported("only 3, for RGB");
  }
  if (config["act_fn"].string_or("silu") != "swish") config["act_fn"].require_string("silu");
  config["quantization_config"].require_empty();
  return shape;
}

float finite_float(const Config& value, bool positive) {
  const auto number = static_cast<float>(std::clamp(value.number(), -1e30, 1e30));
  if (positive && !(number >= 1e-30F)) value.invalid("above 0");
  return number;
}

// Pipelines use these only if both are there.
void read_latent_moments(const Config& config, Autoencoder& model) {
  if (!config["latents_mean"] || !config["latents_std"]) return;
  const auto a_channel = [&](const Config& list, bool positive) {
    std::vector<float> values;
    for (const Config& item : list.items()) values.push_back(finite_float(item, positive));
    if (std::ssize(values) != model.latent_channels)
      list.invalid(text("a list of {}, one a latent channel", model.latent_channels));
    return values;
  };
  model.latent_means = a_channel(config["latents_mean"], false);
  model.latent_deviations = a_channel(config["latents_std"], true);
}

// Records the encoder or the decoder. Every value is [pixels, channels].
class VaeRecorder {
 public:
  VaeRecorder(const VaeShape& shape, Weights& weights) : shape_(shape), weights_(weights) {}

  Pass encoder() && {
    Value x = conv("encoder.conv_in", shape_.channels.front(), same_size(pass_.input({.columns = 3})));
    for (size_t level = 0; level < shape_.channels.size(); ++level) {
      const std::string name = text("encoder.down_blocks.{}", level);
      x = blocks(name, x, shape_.channels[level], shape_.blocks);
      if (level + 1 == shape_.channels.size()) break;
      constexpr ConvAxis kHalves{.size = 3, .stride = 2, .after = 1};
      x = conv(name + ".downsamplers.0.conv", x.columns,
               {.name = "conv_down", .in = x, .across = kHalves, .down = kHalves});
    }
    x = last_conv("encoder", middle("encoder.mid_block", x), 2 * shape_.latent_channels);
    pass_.output(shape_.quant_conv ? pointwise("quant_conv", x, x.columns) : x);
    return std::move(pass_);
  }

  Pass decoder() && {
    Value x = pass_.input({.columns = shape_.latent_channels});
    if (shape_.post_quant_conv) x = pointwise("post_quant_conv", x, x.columns);
    x = middle("decoder.mid_block", conv("decoder.conv_in", shape_.channels.back(), same_size(x)));
    for (size_t level = 0; level < shape_.channels.size(); ++level) {
      const std::string name = text("decoder.up_blocks.{}", level);
      x = blocks(name, x, shape_.channels[shape_.channels.size() - 1 - level], shape_.blocks + 1);
      if (level + 1 == shape_.channels.size()) break;
      Conv doubles = same_size(x);
      doubles.name = "conv_up";
      doubles.upsamples = true;
      x = conv(name + ".upsamplers.0.conv", x.columns, doubles);
    }
    pass_.output(last_conv("decoder", x, 3));
    return std::move(pass_);
  }

 private:
  static Conv same_size(Value in, Value residual = {}) {
    return {.name = "conv3x3", .in = in, .across = kSameSize, .down = kSameSize, .residual = residual};
  }

  // `op` lacks only its weights.
  Value conv(const std::string& module, int outputs, Conv op) {
    op.weights = {weights_.tensor(module + ".weight", {outputs, op.in.columns, op.down.size, op.across.size}),
                  weights_.tensor(module + ".bias", {outputs})};
    return pass_.conv(std::move(op));
  }

  Value pointwise(const std::string& module, Value x, int outputs) {
    return conv(module, outputs, {.name = "conv1x1", .in = x});
  }

  Value norm(const std::string& module, Value x, Activation activation = Activation::kSilu) {
    return pass_.group_norm({.in = x,
                             .groups = shape_.groups,
                             .weights = weights_.norm(module, x.columns, 1e-6F),
                             .activation = activation});
  }

  // The shortcut comes between the two halves. A block that narrows then never holds more than its input,
  // that input's norm and one result, which is the peak of the whole decoder.
  Value block(const std::string& module, Value x, int outputs) {
    const Value half = conv(module + ".conv1", outputs, same_size(norm(module + ".norm1", x)));
    if (outputs != x.columns) x = pointwise(module + ".conv_shortcut", x, outputs);
    return conv(module + ".conv2", outputs, same_size(norm(module + ".norm2", half), x));
  }

  Value blocks(const std::string& level, Value x, int outputs, int count) {
    for (int i = 0; i < count; ++i) x = block(text("{}.resnets.{}", level, i), x, outputs);
    return x;
  }

  Value attention(const std::string& module, Value x) {
    const auto square = [&](const char* name) {
      return weights_.linear(module + name, x.columns, x.columns);
    };
    const auto [q, k, v] = pass_
                               .linear({.name = "linear_qkv",
                                        .in = norm(module + ".group_norm", x, Activation::kNone),
                                        .weights = {square(".to_q"), square(".to_k"), square(".to_v")}})
                               .split<3>();
    const Value context = pass_.attention({.q = q, .k = k, .v = v, .heads = 1});
    return pass_.linear(
        {.name = "linear_out", .in = context, .weights = {square(".to_out.0")}, .residual = x});
  }

  Value middle(const std::string& module, Value x) {
    x = block(module + ".resnets.0", x, x.columns);
    if (shape_.attends) x = attention(module + ".attentions.0", x);
    return block(module + ".resnets.1", x, x.columns);
  }

  Value last_conv(const std::string& half, Value x, int outputs) {
    return conv(half + ".conv_out", outputs, same_size(norm(half + ".conv_norm_out", x)));
  }

  const VaeShape& shape_;
  Weights& weights_;
  Pass pass_;
};

}  // namespace

void require_autoencoder(const Config& config) {
  if (config["_class_name"].string() != "AutoencoderKL")
    config["_class_name"].unsupported("only AutoencoderKL among the classes of diffusers");
}

std::string modern_vae_name(std::string stored) {
  using Names = std::pair<std::string_view, std::string_view>;
  for (const auto& [old, now] : {Names(".query.", ".to_q."), Names(".key.", ".to_k."),
                                 Names(".value.", ".to_v."), Names(".proj_attn.", ".to_out.0.")}) {
    if (const size_t at = stored.find(old); at != std::string::npos) stored.replace(at, old.size(), now);
  }
  return stored;
}

Autoencoder read_autoencoder(const Config& config, Weights& weights) {
  const VaeShape shape = vae_shape(config);
  const Config scaling = config["scaling_factor"];
  const Config shift = config["shift_factor"];
  Autoencoder model{.latent_channels = shape.latent_channels,
                    .pixels_a_latent = 1 << (shape.channels.size() - 1),
                    .scaling_factor = scaling ? finite_float(scaling, true) : 0.18215F,
                    .shift_factor = shift ? finite_float(shift, false) : 0};
  read_latent_moments(config, model);
  model.encode = VaeRecorder(shape, weights).encoder();
  model.decode = VaeRecorder(shape, weights).decoder();
  return model;
}

}  // namespace fuseline
