#include <png.h>

#include <array>
#include <cstdio>  // jpeglib.h uses FILE without declaring it.
#include <new>
#include <utility>

#include "base/status.h"
#include "preprocess/codecs/codecs.h"
#include "preprocess/image_encoding.h"

// It needs <cstdio> first.
#include <jpeglib.h>

namespace fuseline {
namespace {

// What both libraries write to, from inside their C frames.
struct FileSink {
  void append(const uint8_t* bytes, size_t count) {
    try {
      file.append(reinterpret_cast<const char*>(bytes), count);
      return;
    } catch (const std::bad_alloc&) {
      file.clear();
    }
    trap.raise("there is no memory for it");
  }

  std::string take(std::string_view format, bool written) {
    if (!written) fail(Code::kInternal, "cannot write a {} file: {}", format, trap.message());
    return std::move(file);
  }

  std::string file;
  codecs::ErrorTrap trap;
};

struct JpegSink : FileSink {
  static JpegSink& of(void* client_data) { return *static_cast<JpegSink*>(client_data); }

  void rewind() {
    destination.next_output_byte = buffer.data();
    destination.free_in_buffer = buffer.size();
  }

  std::array<uint8_t, 1 << 14> buffer{};
  jpeg_destination_mgr destination{
      .init_destination = [](j_compress_ptr info) { of(info->client_data).rewind(); },
      .empty_output_buffer = [](j_compress_ptr info) -> boolean {
        JpegSink& sink = of(info->client_data);
        sink.append(sink.buffer.data(), sink.buffer.size());
        sink.rewind();
        return TRUE;
      },
      .term_destination =
          [](j_compress_ptr info) {
            JpegSink& sink = of(info->client_data);
            sink.append(sink.buffer.data(), sink.buffer.size() - sink.destination.free_in_buffer);
          }};
};

}  // namespace

std::string encode_png(std::span<const uint8_t> rgb, int width, int height) {
  FileSink sink;
  png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, nullptr);
  png_infop info = png_create_info_struct(png);
  const auto on_error = [](png_structp own, const char* message) {
    static_cast<FileSink*>(png_get_error_ptr(own))->trap.raise(message);
  };
  const auto on_write = [](png_structp own, png_bytep bytes, size_t count) {
    static_cast<FileSink*>(png_get_io_ptr(own))->append(bytes, count);
  };
  const bool written = sink.trap.run([&] {
    if (info == nullptr) sink.trap.raise("there is no memory for it");
    png_set_error_fn(png, &sink, on_error, [](png_structp, const char*) {});
    png_set_write_fn(png, &sink, on_write, [](png_structp) {});
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Photos have few repeats for a longer search to find.
    png_set_compression_level(png, 1);
    png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_PAETH);
    png_set_IHDR(png, info, width, height, 8, PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_write_info(png, info);
    for (size_t row = 0; row < rgb.size(); row += size_t{3} * width) png_write_row(png, &rgb[row]);
    png_write_end(png, info);
  });
  png_destroy_write_struct(&png, &info);
  return sink.take("PNG", written);
}

std::string encode_jpeg(std::span<const uint8_t> rgb, int width, int height, int quality) {
  JpegSink sink;
  jpeg_error_mgr errors{};
  jpeg_compress_struct info{.err = jpeg_std_error(&errors), .client_data = &sink};
  errors.error_exit = [](j_common_ptr own) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    own->err->format_message(own, message.data());
    JpegSink::of(own->client_data).trap.raise(message.data());
  };
  const bool written = sink.trap.run([&] {
    jpeg_create_compress(&info);
    info.dest = &sink.destination;
    info.image_width = width;
    info.image_height = height;
    info.input_components = 3;
    info.in_color_space = JCS_RGB;
    jpeg_set_defaults(&info);
    jpeg_set_quality(&info, quality, TRUE);
    jpeg_start_compress(&info, TRUE);
    for (size_t offset = 0; offset < rgb.size(); offset += size_t{3} * width) {
      auto* row = const_cast<uint8_t*>(&rgb[offset]);
      jpeg_write_scanlines(&info, &row, 1);
    }
    jpeg_finish_compress(&info);
  });
  jpeg_destroy_compress(&info);
  return sink.take("JPEG", written);
}

}  // namespace fuseline
