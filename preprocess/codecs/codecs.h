// The image decoders, and what they share.
#pragma once

#include <csetjmp>
#include <cstdint>
#include <cstdio>
#include <string_view>

#include "preprocess/image_reader.h"

namespace fuseline::codecs {

// Pixels as the file stores them.
struct Decoded {
  Image image;
  int orientation = 1;  // EXIF's: 1 is upright.
};

// Each takes a file that starts with its format's signature.
std::unique_ptr<ImageReader> open_jpeg(std::string_view bytes, const ImageLimits& limits);
Decoded decode_png(std::string_view bytes, const ImageLimits& limits);
Decoded decode_webp(std::string_view bytes, const ImageLimits& limits);

void check_size(int64_t width, int64_t height, const ImageLimits& limits);

[[noreturn]] void fail_damaged(std::string_view format, std::string_view cause);

inline constexpr const char* kCutShort = "the file is cut short";

// libjpeg and libpng need an error callback that never returns, and an exception may not cross their C
// frames.
class ErrorTrap {
 public:
  // Runs `calls`, and returns false if they end in `raise`. That skips destructors, so `calls` must hold no
  // object that has one.
  template <typename Calls>
  bool run(const Calls& calls) {
    if (setjmp(target_) != 0) return false;  // NOLINT(cert-err52-cpp,modernize-avoid-setjmp-longjmp)
    calls();
    return true;
  }

  [[noreturn]] void raise(const char* message) {
    std::snprintf(message_, sizeof message_, "%s", message);
    std::longjmp(target_, 1);  // NOLINT(cert-err52-cpp,modernize-avoid-setjmp-longjmp)
  }

  const char* message() const { return message_; }

 private:
  std::jmp_buf target_{};
  char message_[200]{};
};

}  // namespace fuseline::codecs
