// Pillow's two-pass resampling of 8-bit images. Equal bytes need its order of floating-point operations.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/status.h"
#include "kernels/include/resize.h"

namespace fuseline {
namespace {

constexpr int32_t kHalf = 1 << (ResampleTable::kFractionBits - 1);

double filter_weight(Filter filter, double distance) {
  const double x = std::fabs(distance);
  if (filter == Filter::kBilinear) return std::max(1 - x, 0.0);
  // Keys' cubic with a = -0.5.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

uint8_t to_byte(int32_t sum) { return std::clamp(sum >> ResampleTable::kFractionBits, 0, 255); }

void resample_across(const ImageView& image, int width, Filter filter, uint8_t* out) {
  const ResampleTable table = resample_table(image.width, width, filter);
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      const uint8_t* pixel = image.pixels + 3 * (y * image.width + table.first[x]);
      const int32_t* weights = &table.weights[x * table.taps];
      int32_t red = kHalf;
      int32_t green = kHalf;
      int32_t blue = kHalf;
      for (int tap = 0; tap < table.count[x]; ++tap, pixel += 3) {
        red += pixel[0] * weights[tap];
        green += pixel[1] * weights[tap];
        blue += pixel[2] * weights[tap];
      }
      *out++ = to_byte(red);
      *out++ = to_byte(green);
      *out++ = to_byte(blue);
    }
  }
}

// `kBytes` neighbours of one output row. With a fixed count the compiler vectorises it.
template <int kBytes>
void blend_rows(const uint8_t* in, int64_t row_bytes, const int32_t* weights, int count, uint8_t* out) {
  std::array<int32_t, kBytes> sums;
  sums.fill(kHalf);
  for (int tap = 0; tap < count; ++tap, in += row_bytes) {
    for (int i = 0; i < kBytes; ++i) sums[i] += in[i] * weights[tap];
  }
  for (int i = 0; i < kBytes; ++i) out[i] = to_byte(sums[i]);
}

void resample_down(const ImageView& image, int height, Filter filter, uint8_t* out) {
  constexpr int kStrip = 32;
  const ResampleTable table = resample_table(image.height, height, filter);
  const int64_t row_bytes = int64_t{3} * image.width;
  for (int64_t y = 0; y < height; ++y, out += row_bytes) {
    const uint8_t* in = image.pixels + table.first[y] * row_bytes;
    const int32_t* weights = &table.weights[y * table.taps];
    int64_t x = 0;
    for (; x + kStrip <= row_bytes; x += kStrip) {
      blend_rows<kStrip>(in + x, row_bytes, weights, table.count[y], out + x);
    }
    for (; x < row_bytes; ++x) blend_rows<1>(in + x, row_bytes, weights, table.count[y], out + x);
  }
}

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

void resize_on_host(const ImageView& image, int width, int height, Filter filter, uint8_t* out) {
  if (image.pixels == nullptr || std::min({image.width, image.height, width, height}) < 1) {
    fail(Code::kInvalidArgument, "cannot resize a {}x{} image to {}x{}", image.width, image.height, width,
         height);
  }
  if (image.width == width && image.height == height) {
    std::memcpy(out, image.pixels, image.bytes());
  } else if (image.width == width) {
    resample_down(image, height, filter, out);
  } else if (image.height == height) {
    resample_across(image, width, filter, out);
  } else if (resamples_vertically_first(image, height)) {
    std::vector<uint8_t> between(size_t{3} * image.width * height);
    resample_down(image, height, filter, between.data());
    resample_across({between.data(), image.width, height}, width, filter, out);
  } else {
    std::vector<uint8_t> between(size_t{3} * width * image.height);
    resample_across(image, width, filter, between.data());
    resample_down({between.data(), width, image.height}, height, filter, out);
  }
}

}  // namespace fuseline
