// Pillow's two passes over an 8-bit image, a band of rows at a time.
#include <algorithm>
#include <cstring>
#include <memory>

#include "base/status.h"
#include "kernels/resample.h"
#include "kernels/resample_simd.h"

namespace fuseline {
namespace {

auto uninitialised(int64_t bytes) { return std::make_unique_for_overwrite<uint8_t[]>(bytes); }

// The two passes each read rows from a source and give rows on demand, so they chain in either order.
class AcrossPass {
 public:
  AcrossPass(ReadRows source, int height, const ResampleTable& table)
      : source_(std::move(source)),
        table_(table),
        in_bytes_(int64_t{3} * table.extent),
        out_bytes_(int64_t{3} * table.outputs()),
        band_(uninitialised(in_bytes_ * std::min(height, kBandRows))),
        columns_(uninitialised(in_bytes_ * kBandRows)),
        blended_(uninitialised(out_bytes_ * kBandRows)) {}

  void operator()(uint8_t* out, int count) {
    for (int first = 0; first < count; first += kBandRows) {
      const int rows = std::min(kBandRows, count - first);
      source_(band_.get(), rows);
      band_to_columns(band_.get(), rows, in_bytes_, columns_.get());
      blend_columns(columns_.get(), table_, blended_.get());
      columns_to_band(blended_.get(), rows, out_bytes_, out + first * out_bytes_);
    }
  }

 private:
  ReadRows source_;
  const ResampleTable& table_;
  int64_t in_bytes_;
  int64_t out_bytes_;
  std::unique_ptr<uint8_t[]> band_, columns_, blended_;
};

class DownPass {
 public:
  DownPass(ReadRows source, int width, const ResampleTable& table)
      : source_(std::move(source)),
        table_(table),
        row_bytes_(int64_t{3} * width),
        // Whole bands, and enough that a new one never covers a row of the current window.
        ring_rows_(std::min(table.extent, (table_.taps + 2 * kBandRows - 2) / kBandRows * kBandRows)),
        ring_(uninitialised(row_bytes_ * ring_rows_)),
        window_(table_.taps) {}

  void operator()(uint8_t* out, int count) {
    for (const size_t end = next_ + count; next_ < end; ++next_, out += row_bytes_) {
      const int first = table_.first[next_];
      const int taps = table_.count[next_];
      for (; read_ < first + taps; read_ += kBandRows)
        source_(row(read_), std::min(kBandRows, table_.extent - read_));
      for (int tap = 0; tap < taps; ++tap) window_[tap] = row(first + tap);
      blend_rows(window_.data(), &table_.weights[next_ * table_.taps], taps, row_bytes_, out);
    }
  }

 private:
  uint8_t* row(int y) const { return ring_.get() + y % ring_rows_ * row_bytes_; }

  ReadRows source_;
  const ResampleTable& table_;
  int64_t row_bytes_;
  int ring_rows_;
  std::unique_ptr<uint8_t[]> ring_;
  std::vector<const uint8_t*> window_;
  int read_ = 0;     // Rows from the source.
  size_t next_ = 0;  // The next row to give.
};

// `window` gives the part of the image that the tables read.
void resample(const Resampling& resampling, const ReadRows& window, uint8_t* out) {
  const auto& [across, down, down_first] = resampling;
  if (down_first) {
    DownPass first(std::cref(window), across.extent, down);
    AcrossPass(std::ref(first), down.outputs(), across)(out, down.outputs());
  } else {
    AcrossPass first(std::cref(window), down.extent, across);
    DownPass(std::ref(first), across.outputs(), down)(out, down.outputs());
  }
}

}  // namespace

void resize_rows(const StoredImage& image, const ReadRows& read, const Resize& op, uint8_t* out) {
  const Resampling resampling(op, image);
  const ResampleTable& across = resampling.across;
  const ResampleTable& down = resampling.down;
  const auto row = uninitialised(int64_t{3} * image.width);
  const auto skip = [&](int count) {
    for (int i = 0; i < count; ++i) read(row.get(), 1);
  };
  const ReadRows read_cropped = [&](uint8_t* rows, int count) {
    for (int i = 0; i < count; ++i) {
      read(row.get(), 1);
      rows = std::copy_n(row.get() + int64_t{3} * across.origin, int64_t{3} * across.extent, rows);
    }
  };
  skip(down.origin);
  resample(resampling, across.extent == image.width ? read : read_cropped, out);
  skip(image.height - down.origin - down.extent);
}

void resize_on_host(const ImageView& image, const Resize& op, uint8_t* out) {
  if (image.pixels == nullptr) fail(Code::kInvalidArgument, "cannot resize an image with no pixels");
  if (needs_no_resampling(op, image)) {
    std::memcpy(out, image.pixels, image.bytes());
    return;
  }
  const Resampling resampling(op, {.width = image.width, .height = image.height});
  int next = 0;
  const auto window = [&](uint8_t* rows, int count) {
    copy_window(image, resampling, next, count, rows);
    next += count;
  };
  resample(resampling, window, out);
}

}  // namespace fuseline
