#include "models/image_processor.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/status.h"

namespace fuseline {
namespace {

int side_of(const Config& value) { return static_cast<int>(value.integer(1, 1 << 14)); }

// One number stands for all three channels.
std::array<double, 3> channels_of(const Config& value) {
  if (!value.is_list()) {
    const double all = value.number_or(0.5);
    return {all, all, all};
  }
  const std::vector<Config> items = value.items();
  if (items.size() != 3) value.invalid("a number, or three");
  return {items[0].number(), items[1].number(), items[2].number()};
}

// Pillow's numbering.
Filter filter_of(const Config& value) {
  const double resample = value.number_or(2);
  if (resample != 2 && resample != 3) value.unsupported("2 (bilinear) and 3 (bicubic)");
  return resample == 2 ? Filter::kBilinear : Filter::kBicubic;
}

void require_vit_processor(const Config& type) {
  const std::string name = type.string_or("ViTImageProcessor");
  if (!name.starts_with("ViTImageProcessor") && name != "ViTFeatureExtractor") {
    type.unsupported("ViTImageProcessor");
  }
}

}  // namespace

ImageSize ImageSize::from(const Config& value, ImageSize fallback) {
  if (!value) return fallback;
  if (value.is_number()) return {side_of(value), side_of(value)};
  if (value.is_list()) {
    const std::vector<Config> sides = value.items();
    if (sides.size() != 2) value.invalid("a number, or a height and a width");
    return {.width = side_of(sides[1]), .height = side_of(sides[0])};
  }
  for (const auto& [key, side] : value.members()) {
    if (side && key != "height" && key != "width") value.unsupported("only a fixed height and width");
  }
  return {.width = side_of(value["width"]), .height = side_of(value["height"])};
}

ImageProcessor ImageProcessor::read(const std::filesystem::path& folder, ImageSize size) {
  const Config nested = Config::read_optional(folder / "processor_config.json")["image_processor"];
  const Config config = nested ? nested : Config::read(folder / "preprocessor_config.json");

  require_vit_processor(
      config[config["image_processor_type"] ? "image_processor_type" : "feature_extractor_type"]);
  config["auto_map"].require_empty();
  config["do_resize"].require_flag(true);
  config["do_center_crop"].require_flag(false);
  config["do_pad"].require_flag(false);
  if (config["size"].is_number()) config["default_to_square"].require_flag(true);
  if (ImageSize::from(config["size"], {224, 224}) != size) {
    config["size"].unsupported(
        text("only the image_size of config.json, {} high and {} wide", size.height, size.width));
  }

  const double rescale =
      config["do_rescale"].flag_or(true) ? config["rescale_factor"].number_or(1 / 255.) : 1;
  std::array<double, 3> mean = {0, 0, 0};
  std::array<double, 3> deviation = {1, 1, 1};
  if (config["do_normalize"].flag_or(true)) {
    mean = channels_of(config["image_mean"]);
    deviation = channels_of(config["image_std"]);
    if (std::ranges::min(deviation) <= 0) config["image_std"].invalid("above 0");
  }

  ImageProcessor processor{.filter = filter_of(config["resample"])};
  for (size_t c = 0; c < 3; ++c) {
    processor.scale[c] = static_cast<float>(rescale / deviation[c]);
    processor.shift[c] = static_cast<float>(-mean[c] / deviation[c]);
  }
  return processor;
}

}  // namespace fuseline
