// Pillow's two-pass resampling of 8-bit images. Equal bytes need its order of floating-point operations.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>

#include "base/status.h"
#include "kernels/include/resize_rows.h"
#include "kernels/resample_simd.h"

namespace fuseline {
namespace {

double filter_weight(Filter filter, double distance) {
  const double x = std::fabs(distance);
  if (filter == Filter::kBilinear) return std::max(1 - x, 0.0);
  // Keys' cubic with a = -0.5.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// Pillow's windows are not symmetric, so an axis that is stored backwards needs its table turned round.
ResampleTable axis_table(int from, int to, Filter filter, bool backwards) {
  ResampleTable table = resample_table(from, to, filter);
  if (!backwards) return table;
  std::ranges::reverse(table.first);
  std::ranges::reverse(table.count);
  std::ranges::reverse(table.weights);
  for (int64_t i = 0; i < to; ++i) {
    table.first[i] = from - table.first[i] - table.count[i];
    const auto weights = table.weights.begin() + i * table.taps;
    std::rotate(weights, weights + table.taps - table.count[i], weights + table.taps);
  }
  return table;
}

auto uninitialised(int64_t bytes) { return std::make_unique_for_overwrite<uint8_t[]>(bytes); }

// The two passes each read rows from a source and give rows on demand, so they chain in either order.
class AcrossPass {
 public:
  AcrossPass(ReadRows source, int width, int height, ResampleTable table)
      : source_(std::move(source)),
        table_(std::move(table)),
        in_bytes_(int64_t{3} * width),
        out_bytes_(3 * std::ssize(table_.first)),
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
  ResampleTable table_;
  int64_t in_bytes_;
  int64_t out_bytes_;
  std::unique_ptr<uint8_t[]> band_, columns_, blended_;
};

class DownPass {
 public:
  DownPass(ReadRows source, int width, int height, ResampleTable table)
      : source_(std::move(source)),
        table_(std::move(table)),
        row_bytes_(int64_t{3} * width),
        height_(height),
        // Whole bands, and enough that a new one never covers a row of the current window.
        ring_rows_(std::min(height, (table_.taps + 2 * kBandRows - 2) / kBandRows * kBandRows)),
        ring_(uninitialised(row_bytes_ * ring_rows_)),
        window_(table_.taps) {}

  void operator()(uint8_t* out, int count) {
    for (const size_t end = next_ + count; next_ < end; ++next_, out += row_bytes_) {
      const int first = table_.first[next_];
      const int taps = table_.count[next_];
      for (; read_ < first + taps; read_ += kBandRows)
        source_(row(read_), std::min(kBandRows, height_ - read_));
      for (int tap = 0; tap < taps; ++tap) window_[tap] = row(first + tap);
      blend_rows(window_.data(), &table_.weights[next_ * table_.taps], taps, row_bytes_, out);
    }
  }

 private:
  uint8_t* row(int y) const { return ring_.get() + y % ring_rows_ * row_bytes_; }

  ReadRows source_;
  ResampleTable table_;
  int64_t row_bytes_;
  int height_;
  int ring_rows_;
  std::unique_ptr<uint8_t[]> ring_;
  std::vector<const uint8_t*> window_;
  int read_ = 0;     // Rows from the source.
  size_t next_ = 0;  // The next row to give.
};

}  // namespace

ResampleTable resample_table(int from, int to, Filter filter) {
  if (from < 1 || to < 1) fail(Code::kInvalidArgument, "cannot resize {} pixels to {}", from, to);
  // Pillow holds the source's extent in a float.
  const double scale = static_cast<double>(static_cast<float>(from)) / to;
  const double stretch = std::max(scale, 1.0);
  const double shrink = 1 / stretch;
  const double support = (filter == Filter::kBilinear ? 1 : 2) * stretch;

  ResampleTable table{.taps = 2 * static_cast<int>(std::ceil(support)) + 1};
  table.first.resize(to);
  table.count.resize(to);
  table.weights.resize(static_cast<size_t>(to) * table.taps);
  std::vector<double> exact(table.taps);
  for (int i = 0; i < to; ++i) {
    const double centre = (i + 0.5) * scale;
    const auto first = static_cast<int>(std::max(std::trunc(centre - support + 0.5), 0.0));
    const int count = static_cast<int>(std::min<double>(std::trunc(centre + support + 0.5), from)) - first;
    double sum = 0;
    for (int tap = 0; tap < count; ++tap) {
      exact[tap] = filter_weight(filter, (tap + first - centre + 0.5) * shrink);
      sum += exact[tap];
    }
    for (int tap = 0; tap < count; ++tap) {
      const double weight = (sum == 0 ? exact[tap] : exact[tap] / sum) * (1 << ResampleTable::kFractionBits);
      table.weights[static_cast<size_t>(i) * table.taps + tap] =
          static_cast<int32_t>(weight + std::copysign(0.5, weight));
    }
    table.first[i] = first;
    table.count[i] = count;
  }
  return table;
}

bool resamples_vertically_first(const ImageView& image, int to_height) {
  return image.height > int64_t{100} * image.width && to_height < image.height;
}

void resize_rows(const StoredImage& image, int width, int height, Filter filter, uint8_t* out) {
  if (std::min({image.width, image.height, width, height}) < 1) {
    fail(Code::kInvalidArgument, "cannot resize a {}x{} image to {}x{}", image.width, image.height, width,
         height);
  }
  if (image.width == width && image.height == height) {
    image.read(out, height);
    return;
  }
  // On an axis that keeps its size the table changes no byte.
  ResampleTable across = axis_table(image.width, width, filter, image.from_right);
  ResampleTable down = axis_table(image.height, height, filter, image.from_bottom);
  const bool down_first =
      image.transposed ? !resamples_vertically_first({.width = image.height, .height = image.width}, width)
                       : resamples_vertically_first({.width = image.width, .height = image.height}, height);
  if (down_first) {
    DownPass first(std::cref(image.read), image.width, image.height, std::move(down));
    AcrossPass(std::ref(first), image.width, height, std::move(across))(out, height);
  } else {
    AcrossPass first(std::cref(image.read), image.width, image.height, std::move(across));
    DownPass(std::ref(first), width, image.height, std::move(down))(out, height);
  }
}

void resize_on_host(const ImageView& image, int width, int height, Filter filter, uint8_t* out) {
  if (image.pixels == nullptr) fail(Code::kInvalidArgument, "cannot resize an image with no pixels");
  const uint8_t* next = image.pixels;
  const auto copy = [&](uint8_t* rows, int count) {
    const size_t bytes = size_t{3} * image.width * count;
    std::memcpy(rows, next, bytes);
    next += bytes;
  };
  resize_rows({.width = image.width, .height = image.height, .read = copy}, width, height, filter, out);
}

}  // namespace fuseline
