#include <png.h>

#include <charconv>
#include <cstring>
#include <new>
#include <span>
#include <string>

#include "base/status.h"
#include "preprocess/codecs/codecs.h"
#include "preprocess/codecs/orientation.h"

namespace fuseline::codecs {
namespace {

// libpng keeps a few rows of up to 8 bytes a pixel, which the pixel limit alone would let grow to gigabytes.
constexpr uint32_t kMaxWidth = 1'000'000;
// Text chunks are compressed, so their size is bounded here.
constexpr uint32_t kMaxMetadataChunks = 64;
constexpr size_t kMaxMetadataChunkBytes = size_t{1} << 20;

// ImageMagick's way to store EXIF: three lines of heading, then lines of hexadecimal.
std::string decode_raw_profile(std::string_view profile) {
  std::string bytes;
  int line = 0;
  for (size_t i = 0; i + 1 < profile.size(); ++i) {
    if (profile[i] == '\n') ++line;
    uint8_t byte = 0;
    const char* digits = &profile[i];
    if (line >= 3 && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      bytes.push_back(static_cast<char>(byte));
      ++i;
    }
  }
  return bytes;
}

class PngReader {
 public:
  explicit PngReader(std::string_view bytes)
      : unread_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, nullptr, on_warning)),
        info_(png_create_info_struct(png_)) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  Decoded read(const ImageLimits& limits) {
    if (info_ == nullptr) throw std::bad_alloc();
    guard([&] { read_header(); });
    const uint32_t width = png_get_image_width(png_, info_);
    const uint32_t height = png_get_image_height(png_, info_);
    check_size(width, height, limits);
    if (width > kMaxWidth) {
      fail(Code::kInvalidArgument, "the PNG is {} pixels wide, but the most is {}; scale it down", width,
           kMaxWidth);
    }
    Image image = Image::allocate(static_cast<int>(width), static_cast<int>(height));
    guard([&] { read_pixels(image); });
    // Metadata may follow the pixels. They are whole and checked by now, so damage there is let pass.
    trap_.run([&] { png_read_end(png_, info_); });
    return {.image = std::move(image), .orientation = orientation()};
  }

 private:
  [[noreturn]] static void on_error(png_structp png, const char* message) {
    static_cast<PngReader*>(png_get_error_ptr(png))->trap_.raise(message);
  }

  static void on_warning(png_structp /*png*/, const char* /*message*/) {}

  static void on_read(png_structp png, png_bytep out, size_t size) {
    std::string_view& unread = static_cast<PngReader*>(png_get_io_ptr(png))->unread_;
    if (size > unread.size()) png_error(png, kCutShort);
    std::memcpy(out, unread.data(), size);
    unread.remove_prefix(size);
  }

  template <typename Calls>
  void guard(const Calls& calls) {
    if (!trap_.run(calls)) fail_damaged("PNG", trap_.message());
  }

  void read_header() {
    png_set_error_fn(png_, this, on_error, on_warning);
    png_set_read_fn(png_, this, on_read);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_chunk_cache_max(png_, kMaxMetadataChunks);
    png_set_chunk_malloc_max(png_, kMaxMetadataChunkBytes);
    // Skip every optional chunk but text and EXIF. That is taken raw, as libpng drops it if it has a prefix.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("tEXt\0zTXt\0iTXt"), 3);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
  }

  void read_pixels(Image& image) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_strip_alpha(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const size_t row_bytes = static_cast<size_t>(image.width) * 3;
    if (png_get_rowbytes(png_, info_) != row_bytes) png_error(png_, "its pixels do not convert to RGB");
    for (int pass = 0; pass < passes; ++pass) {
      for (size_t offset = 0; offset < image.bytes(); offset += row_bytes) {
        png_read_row(png_, image.pixels.get() + offset, nullptr);
      }
    }
  }

  std::string_view find_text(std::string_view key) const {
    png_textp entries = nullptr;
    const auto count = static_cast<size_t>(png_get_text(png_, info_, &entries, nullptr));
    for (const png_text& entry : std::span(entries, count)) {
      if (entry.key == key && entry.text != nullptr) return entry.text;
    }
    return {};
  }

  int orientation() const {
    const std::string_view xmp = find_text("XML:com.adobe.xmp");
    png_unknown_chunkp exif = nullptr;
    if (png_get_unknown_chunks(png_, info_, &exif) > 0) {
      return read_orientation({reinterpret_cast<const char*>(exif->data), exif->size}, xmp);
    }
    return read_orientation(decode_raw_profile(find_text("Raw profile type exif")), xmp);
  }

  std::string_view unread_;
  png_structp png_;
  png_infop info_;
  ErrorTrap trap_;
};

}  // namespace

Decoded decode_png(std::string_view bytes, const ImageLimits& limits) {
  return PngReader(bytes).read(limits);
}

}  // namespace fuseline::codecs
