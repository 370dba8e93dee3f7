#include "models/image_processor.h"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/status.h"

namespace fuseline {
namespace {

using Channels = std::array<double, 3>;

// The classes of transformers differ only in their defaults.
struct ProcessorClass {
  std::string_view stem;
  Filter filter = Filter::kBicubic;
  bool number_is_square = false;  // Otherwise a size of one number is that of the shorter side.
  bool crops = false;             // The shorter side becomes 224, and the centre is cut out.
  Channels mean = {0.5, 0.5, 0.5};
  Channels deviation = {0.5, 0.5, 0.5};
};

constexpr int kUsualSide = 224;
constexpr Channels kClipMean = {0.48145466, 0.4578275, 0.40821073};
constexpr Channels kClipDeviation = {0.26862954, 0.26130258, 0.27577711};
constexpr auto kProcessorClasses = std::to_array<ProcessorClass>({
    {.stem = "ViT", .filter = Filter::kBilinear, .number_is_square = true},
    {.stem = "Bit", .crops = true, .mean = kClipMean, .deviation = kClipDeviation},
    {.stem = "CLIP", .crops = true, .mean = kClipMean, .deviation = kClipDeviation},
    {.stem = "Siglip"},
});

const ProcessorClass& processor_class(const Config& processor, std::string_view usual) {
  const Config type = processor["image_processor_type"].or_else(processor["feature_extractor_type"]);
  const std::string name = type.string_or(text("{}ImageProcessor", usual));
  for (const ProcessorClass& known : kProcessorClasses) {
    if (name.starts_with(text("{}ImageProcessor", known.stem)) ||
        name == text("{}FeatureExtractor", known.stem)) {
      return known;
    }
  }
  type.unsupported("ViTImageProcessor, BitImageProcessor, CLIPImageProcessor and SiglipImageProcessor");
}

int side_of(const Config& value) { return static_cast<int>(value.integer(1, 1 << 14)); }

// One number stands for all three channels.
Channels channels_of(const Config& value, const Channels& fallback) {
  if (!value) return fallback;
  if (!value.is_list()) return {value.number(), value.number(), value.number()};
  const std::vector<Config> items = value.items();
  if (items.size() != 3) value.invalid("a number, or three");
  return {items[0].number(), items[1].number(), items[2].number()};
}

// Pillow's numbering.
Filter filter_of(const Config& value, Filter fallback) {
  if (!value) return fallback;
  if (value.number() != 2 && value.number() != 3) value.unsupported("2 (bilinear) and 3 (bicubic)");
  return value.number() == 2 ? Filter::kBilinear : Filter::kBicubic;
}

// 0 if `size` gives both sides.
int short_side_of(const Config& processor, const ProcessorClass& type) {
  const Config size = processor["size"];
  if (!size) return type.crops ? kUsualSide : 0;
  if (size.is_number())
    return processor["default_to_square"].flag_or(type.number_is_square) ? 0 : side_of(size);
  if (size.is_list() || !size["shortest_edge"]) return 0;
  size["longest_edge"].require_empty();
  return side_of(size["shortest_edge"]);
}

Resize geometry_of(const Config& processor, const ProcessorClass& type, std::optional<ImageSize> required) {
  const int short_side = short_side_of(processor, type);
  const ImageSize resized = short_side > 0 ? ImageSize{short_side, short_side}
                                           : ImageSize::from(processor["size"], {kUsualSide, kUsualSide});
  const bool crops = processor["do_center_crop"].flag_or(type.crops);
  if (short_side > 0 && !crops)
    processor["size"].unsupported("the length of the shorter side only with do_center_crop");

  const Config key = processor[crops ? "crop_size" : "size"];
  if (crops && !key && !type.crops) processor["do_center_crop"].invalid("false without a crop_size");
  const ImageSize result = crops ? ImageSize::from(key, {kUsualSide, kUsualSide}) : resized;
  if (result.width > resized.width || result.height > resized.height)
    key.unsupported("only a crop within size");
  if (required && result != *required) {
    key.unsupported(
        text("only the image_size of config.json, {} high and {} wide", required->height, required->width));
  }
  Resize resize{.width = result.width, .height = result.height, .short_side = short_side};
  if (short_side == 0 && resized != result) {
    resize.uncropped_width = resized.width;
    resize.uncropped_height = resized.height;
  }
  return resize;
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

Config read_image_processor(const std::filesystem::path& folder) {
  const Config nested = Config::read_optional(folder / "processor_config.json")["image_processor"];
  return nested ? nested : Config::read(folder / "preprocessor_config.json");
}

Resize processing_of(const Config& processor, std::string_view usual, std::optional<ImageSize> required) {
  const ProcessorClass& type = processor_class(processor, usual);
  processor["auto_map"].require_empty();
  processor["do_resize"].require_flag(true);
  processor["do_pad"].require_flag(false);
  processor["use_square_size"].require_flag(false);

  const double rescale =
      processor["do_rescale"].flag_or(true) ? processor["rescale_factor"].number_or(1 / 255.) : 1;
  Channels mean = {0, 0, 0};
  Channels deviation = {1, 1, 1};
  if (processor["do_normalize"].flag_or(true)) {
    mean = channels_of(processor["image_mean"], type.mean);
    deviation = channels_of(processor["image_std"], type.deviation);
    if (std::ranges::min(deviation) <= 0) processor["image_std"].invalid("above 0");
  }

  Resize resize = geometry_of(processor, type, required);
  resize.filter = filter_of(processor["resample"], type.filter);
  for (size_t c = 0; c < 3; ++c) {
    resize.scale[c] = static_cast<float>(rescale / deviation[c]);
    resize.shift[c] = static_cast<float>(-mean[c] / deviation[c]);
  }
  return resize;
}

}  // namespace fuseline
