// Equal bytes need Pillow's order of floating-point operations, and transformers' rounding of sizes.
#include "kernels/resample.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

#include "base/status.h"

namespace fuseline {
namespace {

// `from` pixels become `to`, of which the middle `kept` are wanted. A thin image makes `to` enormous.
struct Axis {
  int from;
  int64_t to;
  int kept;
};

// Across and down an upright image.
std::pair<Axis, Axis> axes_of(const Resize& op, int width, int height) {
  if (std::min({width, height, op.width, op.height}) < 1) {
    fail(Code::kInvalidArgument, "cannot resize a {}x{} image to {}x{}", width, height, op.width, op.height);
  }
  const auto axis = [&](int from, int uncropped, int kept) -> Axis {
    if (op.short_side > 0) return {from, int64_t{op.short_side} * from / std::min(width, height), kept};
    return {from, uncropped > 0 ? uncropped : kept, kept};
  };
  return {axis(width, op.uncropped_width, op.width), axis(height, op.uncropped_height, op.height)};
}

double sinc(double x) {
  x *= std::numbers::pi;
  return x == 0 ? 1 : std::sin(x) / x;
}

double filter_weight(Filter filter, double distance) {
  const double x = std::fabs(distance);
  if (filter == Filter::kBilinear) return std::max(1 - x, 0.0);
  if (filter == Filter::kLanczos) return distance >= -3 && distance < 3 ? sinc(x) * sinc(x / 3) : 0;
  // Keys' cubic with a = -0.5.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

// On an axis that keeps its size the table changes no byte.
ResampleTable make_table(const Axis& axis, Filter filter) {
  if (axis.to < axis.kept) fail(Code::kInvalidArgument, "cannot crop {} pixels to {}", axis.to, axis.kept);
  // Pillow holds the source's extent in a float.
  const double scale = static_cast<float>(axis.from) / static_cast<double>(axis.to);
  const double stretch = std::max(scale, 1.0);
  const double shrink = 1 / stretch;
  const double support = (filter == Filter::kBilinear ? 1 : filter == Filter::kBicubic ? 2 : 3) * stretch;
  const int64_t cut = (axis.to - axis.kept) / 2;

  ResampleTable table{.taps = 2 * static_cast<int>(std::ceil(support)) + 1};
  table.weights.resize(static_cast<size_t>(axis.kept) * table.taps);
  std::vector<double> exact(table.taps);
  for (int64_t i = 0; i < axis.kept; ++i) {
    const double centre = (static_cast<double>(cut + i) + 0.5) * scale;
    const auto first = static_cast<int>(std::max(std::trunc(centre - support + 0.5), 0.0));
    const auto end = static_cast<int>(std::min<double>(std::trunc(centre + support + 0.5), axis.from));
    double sum = 0;
    for (int tap = 0; tap < end - first; ++tap) {
      exact[tap] = filter_weight(filter, (tap + first - centre + 0.5) * shrink);
      sum += exact[tap];
    }
    for (int tap = 0; tap < end - first; ++tap) {
      const double weight = (sum == 0 ? exact[tap] : exact[tap] / sum) * (1 << ResampleTable::kFractionBits);
      table.weights[i * table.taps + tap] = static_cast<int32_t>(weight + std::copysign(0.5, weight));
    }
    if (i == 0) table.origin = first;
    table.extent = end - table.origin;
    table.first.push_back(first - table.origin);
    table.count.push_back(end - first);
  }
  return table;
}

// Neither Pillow's windows nor a crop is symmetric, so an axis that is stored backwards needs its table
// turned.
void reverse(ResampleTable& table, int stored_pixels) {
  table.origin = stored_pixels - table.origin - table.extent;
  std::ranges::reverse(table.first);
  std::ranges::reverse(table.count);
  std::ranges::reverse(table.weights);
  for (int64_t i = 0; i < table.outputs(); ++i) {
    table.first[i] = table.extent - table.first[i] - table.count[i];
    const auto weights = table.weights.begin() + i * table.taps;
    std::rotate(weights, weights + table.taps - table.count[i], weights + table.taps);
  }
}

}  // namespace

Resampling::Resampling(const Resize& op, const StoredImage& image) {
  const auto [x, y] =
      image.transposed ? axes_of(op, image.height, image.width) : axes_of(op, image.width, image.height);
  across = make_table(image.transposed ? y : x, op.filter);
  down = make_table(image.transposed ? x : y, op.filter);
  if (image.from_right) reverse(across, image.width);
  if (image.from_bottom) reverse(down, image.height);
  // Pillow takes the horizontal axis first, but for a very tall image that gets shorter.
  const bool y_first = y.from > int64_t{100} * x.from && y.to < y.from;
  down_first = y_first != image.transposed;
}

bool needs_no_resampling(const Resize& op, const ImageView& image) {
  const bool has_size = image.width == op.width && image.height == op.height;
  if (image.resized && !has_size) {
    fail(Code::kInvalidArgument, "a resized image must be {}x{}, not {}x{}", op.width, op.height, image.width,
         image.height);
  }
  if (image.resized || !has_size) return image.resized;
  const auto [x, y] = axes_of(op, image.width, image.height);
  return x.to == x.from && y.to == y.from;
}

void copy_window(const ImageView& image, const Resampling& resampling, int first, int count, uint8_t* out) {
  const size_t stride = size_t{3} * image.width;
  const size_t bytes = size_t{3} * resampling.across.extent;
  const uint8_t* in =
      image.pixels + (resampling.down.origin + first) * stride + size_t{3} * resampling.across.origin;
  if (bytes == stride) {
    std::memcpy(out, in, count * bytes);
    return;
  }
  for (int row = 0; row < count; ++row) std::memcpy(out + row * bytes, in + row * stride, bytes);
}

}  // namespace fuseline
