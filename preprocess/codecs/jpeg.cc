#include <cstdio>  // jpeglib.h uses FILE without declaring it.
#include <utility>
#include <vector>

#include "preprocess/codecs/codecs.h"
#include "preprocess/codecs/orientation.h"
#include "preprocess/codecs/plain_jpeg.h"

// jerror.h needs jpeglib.h first.
#include <jpeglib.h>

#include <jerror.h>

namespace fuseline::codecs {
namespace {

constexpr int kMetadataMarker = JPEG_APP0 + 1;
constexpr std::string_view kXmpPrefix{"http://ns.adobe.com/xap/1.0/\0", 29};
// Encoders write about ten scans. Each costs a pass over the image, however few bytes it takes.
constexpr int kMaxScans = 128;

// JPEG stores ink inverted, so 255 is none. The rounding is Pillow's.
void cmyk_to_rgb(const uint8_t* cmyk, uint8_t* rgb, size_t pixels) {
  for (size_t pixel = 0; pixel < pixels; ++pixel, cmyk += 4, rgb += 3) {
    const int white = cmyk[3];
    for (int channel = 0; channel < 3; ++channel) {
      const int ink = ((255 - cmyk[channel]) * white) + 128;
      rgb[channel] = static_cast<uint8_t>(white - ((ink + (ink >> 8)) >> 8));
    }
  }
}

class JpegReader final : public ImageReader {
 public:
  JpegReader() {
    info_.err = jpeg_std_error(&errors_);
    info_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  ~JpegReader() override { jpeg_destroy_decompress(&info_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  void open(std::string_view bytes, const ImageLimits& limits) {
    guard([&] {
      jpeg_create_decompress(&info_);
      info_.progress = &progress_;
      jpeg_mem_src(&info_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size());
      jpeg_save_markers(&info_, kMetadataMarker, 0xFFFF);
      jpeg_read_header(&info_, TRUE);
      end_marker_is_optional_ = jpeg_has_multiple_scans(&info_) == FALSE && info_.arith_code == FALSE;
    });
    if (!reached_end_) scans_ = bytes.substr(bytes.size() - info_.src->bytes_in_buffer);
    check_size(info_.image_width, info_.image_height, limits);

    width_ = static_cast<int>(info_.image_width);
    height_ = static_cast<int>(info_.image_height);
    turn_ = turn_of(read_orientation(metadata(kExifPrefix), metadata(kXmpPrefix)));
    if (info_.out_color_space == JCS_CMYK) {
      cmyk_row_.resize(size_t{4} * width_);
    } else {
      info_.out_color_space = JCS_RGB;
    }
    guard([&] { jpeg_start_decompress(&info_); });
  }

  // What follows the last row is never read, as nothing there can change a pixel.
  void read_rows(uint8_t* out, int count) override {
    guard([&] {
      for (size_t y = 0; std::cmp_less(y, count); ++y) {
        uint8_t* rgb = out + (y * width_ * 3);
        JSAMPROW row = cmyk_row_.empty() ? rgb : cmyk_row_.data();
        jpeg_read_scanlines(&info_, &row, 1);
        if (row != rgb) cmyk_to_rgb(row, rgb, width_);
      }
    });
  }

  std::string plain_jpeg() const override { return write_plain_jpeg(info_, scans_); }

 private:
  static JpegReader& self(j_common_ptr info) { return *static_cast<JpegReader*>(info->client_data); }

  [[noreturn]] static void on_error(j_common_ptr info) {
    char message[JMSG_LENGTH_MAX];
    info->err->format_message(info, message);
    self(info).trap_.raise(self(info).reached_end_ ? kCutShort : message);
  }

  // libjpeg only warns when it makes up pixels. Its other warnings are about quirks that cameras do write.
  static void on_message(j_common_ptr info, int /*level*/) {
    switch (info->err->msg_code) {
      case JWRN_JPEG_EOF:
        self(info).reached_end_ = true;
        if (self(info).end_marker_is_optional_) return;
        on_error(info);
      case JWRN_HIT_MARKER:
      case JWRN_HUFF_BAD_CODE:
      case JWRN_MUST_RESYNC:
#ifdef D_ARITH_CODING_SUPPORTED
      case JWRN_ARITH_BAD_CODE:
#endif
        on_error(info);
      default:
        return;
    }
  }

  static void on_progress(j_common_ptr info) {
    if (self(info).info_.input_scan_number > kMaxScans) self(info).trap_.raise("it has too many scans");
  }

  template <typename Calls>
  void guard(const Calls& calls) {
    if (!trap_.run(calls)) fail_damaged("JPEG", trap_.message());
  }

  // The rest of the first metadata segment that starts with `prefix`.
  std::string_view metadata(std::string_view prefix) const {
    for (jpeg_saved_marker_ptr marker = info_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(prefix)) return data.substr(prefix.size());
    }
    return {};
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  ErrorTrap trap_;
  std::string_view scans_;         // The file from its first scan's data on.
  std::vector<uint8_t> cmyk_row_;  // Empty unless the file holds ink.
  // In a single Huffman-coded scan, missing data gets a warning of its own.
  bool end_marker_is_optional_ = false;
  bool reached_end_ = false;
};

}  // namespace

std::unique_ptr<ImageReader> open_jpeg(std::string_view bytes, const ImageLimits& limits) {
  auto reader = std::make_unique<JpegReader>();
  reader->open(bytes, limits);
  return reader;
}

}  // namespace fuseline::codecs
