// Which way up a photo is.
#pragma once

#include <string_view>

#include "preprocess/image_reader.h"

namespace fuseline::codecs {

inline constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

// The orientation, 1 to 8, in EXIF data (with or without its prefix), or failing that in an XMP packet.
// Either may be empty. Metadata that is damaged or out of range gives 1, since the pixels are still good.
int read_orientation(std::string_view exif, std::string_view xmp);

Turn turn_of(int orientation);

}  // namespace fuseline::codecs
