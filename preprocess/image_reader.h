// `decode_image` in steps, for a caller that shrinks a large image and need never hold all of it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "preprocess/image.h"

namespace fuseline {

// What turns stored pixels upright: reverse each row, reverse the order of the rows, and then swap the axes.
struct Turn {
  bool from_right = false;
  bool from_bottom = false;
  bool transposed = false;
};

Image turn_upright(Image image, Turn turn);

// An image as its file stores it. Reading throws as `decode_image` does.
class ImageReader {
 public:
  virtual ~ImageReader() = default;

  int width() const { return width_; }
  int height() const { return height_; }
  Turn turn() const { return turn_; }

  // Use one of these two. The first writes the next `count` rows, with no padding between them.
  virtual void read_rows(uint8_t* out, int count) = 0;
  virtual Image read_all();

  // For a decoder that must not meet a damaged or unusual file: the same picture as a baseline JPEG with no
  // metadata, every code of which has been checked. Empty for any other kind of image, and for a doubtful
  // one, which reading may yet accept. It reads no row.
  virtual std::string plain_jpeg() const { return {}; }

 protected:
  int width_ = 0;
  int height_ = 0;
  Turn turn_;
};

// `bytes` must outlive the reader. A JPEG is decoded as it is read, and other formats at once. Throws as
// `decode_image` does.
std::unique_ptr<ImageReader> open_image(std::string_view bytes, const ImageLimits& limits = {});

}  // namespace fuseline
