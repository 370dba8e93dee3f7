#include "preprocess/codecs/orientation.h"

#include <libexif/exif-data.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <optional>
#include <string>

namespace fuseline::codecs {
namespace {

std::optional<uint32_t> exif_orientation(std::string_view exif) {
  while (exif.starts_with(kExifPrefix)) exif.remove_prefix(kExifPrefix.size());
  if (exif.empty()) return std::nullopt;
  // libexif wants the prefix, and looks at the first 64 KiB alone.
  const std::string block = std::string(kExifPrefix).append(exif.substr(0, size_t{1} << 16));
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> data(exif_data_new(), exif_data_unref);
  if (!data) throw std::bad_alloc();
  // Otherwise it invents the tags that the standard requires.
  exif_data_unset_option(data.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(data.get(), reinterpret_cast<const uint8_t*>(block.data()),
                      static_cast<unsigned>(block.size()));

  const ExifEntry* entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->data == nullptr) return std::nullopt;
  const ExifByteOrder order = exif_data_get_byte_order(data.get());
  const bool is_short = entry->format == EXIF_FORMAT_SHORT || entry->format == EXIF_FORMAT_SSHORT;
  const bool is_long = entry->format == EXIF_FORMAT_LONG || entry->format == EXIF_FORMAT_SLONG;
  if (is_short && entry->size >= 2) return exif_get_short(entry->data, order);
  if (is_long && entry->size >= 4) return exif_get_long(entry->data, order);
  return 1;
}

// The property is an attribute or an element: tiff:Orientation="6", or <tiff:Orientation>6.
uint32_t xmp_orientation(std::string_view xmp) {
  constexpr std::string_view kName = "tiff:Orientation";
  for (size_t found = xmp.find(kName); found != std::string_view::npos; found = xmp.find(kName)) {
    xmp.remove_prefix(found + kName.size());
    for (const std::string_view opening : {"=\"", ">"}) {
      if (!xmp.starts_with(opening) || xmp.size() == opening.size()) continue;
      const char digit = xmp[opening.size()];
      if (digit >= '0' && digit <= '9') return static_cast<uint32_t>(digit - '0');
    }
  }
  return 1;
}

}  // namespace

int read_orientation(std::string_view exif, std::string_view xmp) {
  const std::optional<uint32_t> from_exif = exif_orientation(exif);
  const uint32_t value = from_exif ? *from_exif : xmp_orientation(xmp);
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

Turn turn_of(int orientation) {
  return {.from_right = orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8,
          .from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7,
          .transposed = orientation >= 5};
}

}  // namespace fuseline::codecs

namespace fuseline {

Image turn_upright(Image image, Turn turn) {
  const auto [from_right, from_bottom, transposed] = turn;
  if (!from_right && !from_bottom && !transposed) return image;

  // The result's top left pixel in the source, and the source's steps in bytes for the result's x and y.
  const ptrdiff_t row = ptrdiff_t{image.width} * 3;
  const uint8_t* corner =
      image.pixels.get() + (from_right ? row - 3 : 0) + (from_bottom ? row * (image.height - 1) : 0);
  const ptrdiff_t along_row = from_right ? -3 : 3;
  const ptrdiff_t along_column = from_bottom ? -row : row;
  const ptrdiff_t x_step = transposed ? along_column : along_row;
  const ptrdiff_t y_step = transposed ? along_row : along_column;

  Image result =
      Image::allocate(transposed ? image.height : image.width, transposed ? image.width : image.height);
  const ptrdiff_t width = result.width;
  // A transpose goes in strips, so that the source rows that it reads across stay in the cache.
  const ptrdiff_t strip = transposed ? 64 : width;
  for (ptrdiff_t left = 0; left < width; left += strip) {
    const ptrdiff_t right = std::min(left + strip, width);
    for (ptrdiff_t y = 0; y < result.height; ++y) {
      uint8_t* out = result.pixels.get() + (y * width * 3);
      for (ptrdiff_t x = left; x < right; ++x)
        std::memcpy(out + (x * 3), corner + (y * y_step) + (x * x_step), 3);
    }
  }
  return result;
}

}  // namespace fuseline
