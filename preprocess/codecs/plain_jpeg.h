// `ImageReader::plain_jpeg`, from what libjpeg made of a file's header.
#pragma once

#include <string>
#include <string_view>

struct jpeg_decompress_struct;  // NOLINT(readability-identifier-naming): libjpeg names it.

namespace fuseline::codecs {

// `info` is past `jpeg_start_decompress`, which has checked its tables, and `data` is the file from its first
// scan's data on.
std::string write_plain_jpeg(const jpeg_decompress_struct& info, std::string_view data);

}  // namespace fuseline::codecs
