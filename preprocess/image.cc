#include "preprocess/image.h"

#include <cstring>
#include <string>
#include <utility>

#include "base/status.h"
#include "preprocess/codecs/codecs.h"
#include "preprocess/codecs/orientation.h"

namespace fuseline {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view description;

  bool matches(std::string_view file) const {
    return file.size() >= offset && file.substr(offset).starts_with(bytes);
  }
};

// What people send by mistake, so that the error can name it.
constexpr Signature kOtherFormats[] = {
    {0, "GIF8", "a GIF file"},      {0, "BM", "a BMP file"},        {0, "II*\0"sv, "a TIFF file"},
    {0, "MM\0*"sv, "a TIFF file"},  {4, "ftypavi", "an AVIF file"}, {4, "ftyphei", "a HEIC file"},
    {4, "ftypmif1", "a HEIF file"}, {0, "%PDF", "a PDF file"},      {0, "<svg", "an SVG file"},
    {0, "http", "a URL"},           {0, "data:", "a data URL"},     {0, "/9j/", "base64 text"},
    {0, "iVBORw", "base64 text"},   {0, "UklGR", "base64 text"},
};

std::string describe(std::string_view bytes) {
  if (bytes.empty()) return "no bytes";
  for (const Signature& signature : kOtherFormats) {
    if (signature.matches(bytes)) return std::string(signature.description);
  }
  std::string description = "data that starts with";
  for (const char byte : bytes.substr(0, 8)) description += text(" {:02X}", static_cast<uint8_t>(byte));
  return description;
}

class DecodedReader final : public ImageReader {
 public:
  explicit DecodedReader(codecs::Decoded decoded) : image_(std::move(decoded.image)) {
    width_ = image_.width;
    height_ = image_.height;
    turn_ = codecs::turn_of(decoded.orientation);
  }

  void read_rows(uint8_t* out, int count) override {
    const size_t bytes = size_t{3} * width_ * count;
    std::memcpy(out, image_.pixels.get() + bytes_read_, bytes);
    bytes_read_ += bytes;
  }
  Image read_all() override { return std::move(image_); }

 private:
  Image image_;
  size_t bytes_read_ = 0;
};

}  // namespace

void codecs::check_size(int64_t width, int64_t height, const ImageLimits& limits) {
  if (width * height > limits.max_pixels) {
    fail(Code::kInvalidArgument,
         "the image has {} x {} = {} pixels, but the limit is {}; scale it down, or raise {}", width, height,
         width * height, limits.max_pixels, limits.flag);
  }
}

void codecs::fail_damaged(std::string_view format, std::string_view cause) {
  fail(Code::kInvalidArgument, "the {} image cannot be decoded: {}; send the whole file, or save it again",
       format, cause);
}

Image Image::allocate(int width, int height) {
  Image image{.width = width, .height = height};
  image.pixels = std::make_unique_for_overwrite<uint8_t[]>(image.bytes());
  return image;
}

Image ImageReader::read_all() {
  Image image = Image::allocate(width_, height_);
  read_rows(image.pixels.get(), height_);
  return image;
}

std::unique_ptr<ImageReader> open_image(std::string_view bytes, const ImageLimits& limits) {
  if (bytes.starts_with("\xFF\xD8\xFF")) return codecs::open_jpeg(bytes, limits);
  if (bytes.starts_with("\x89PNG")) return std::make_unique<DecodedReader>(codecs::decode_png(bytes, limits));
  if (bytes.starts_with("RIFF") && Signature{8, "WEBP"}.matches(bytes))
    return std::make_unique<DecodedReader>(codecs::decode_webp(bytes, limits));
  fail(Code::kInvalidArgument,
       "expected a JPEG, PNG or WebP image, but got {}; send the bytes of such a file", describe(bytes));
}

Image decode_image(std::string_view bytes, const ImageLimits& limits) {
  const std::unique_ptr<ImageReader> reader = open_image(bytes, limits);
  return turn_upright(reader->read_all(), reader->turn());
}

}  // namespace fuseline
