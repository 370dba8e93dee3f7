#include "quantize/smoothing.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace fuseline {
namespace {

// How far past the samples' largest value a calibrated input may go before it is clipped. Room costs int8
// precision, but FP8 only its tiniest numbers.
constexpr float headroom(ByteType type) { return type == ByteType::kInt8 ? 1.25F : 16; }

// A column that the samples left quiet may still speak, and a large factor would then drown its neighbours.
void raise_quiet_columns(std::vector<float>& peaks) {
  std::vector<float> live = peaks;
  std::erase_if(live, [](float peak) { return peak < 1e-12F; });
  if (live.empty()) live = {1};
  const auto median = live.begin() + std::ssize(live) / 2;
  std::ranges::nth_element(live, median);
  for (float& peak : peaks) peak = std::max(peak, *median / 4);
}

std::vector<float> weight_peaks(const Linear& op) {
  std::vector<float> peaks(op.in.columns);
  std::vector<float> row(op.in.columns);
  for (const LinearWeights& part : op.weights) {
    for (int64_t r = 0; r < part.matrix.rows; ++r) {
      part.matrix.read_row(r, row.data());
      for (size_t c = 0; c < row.size(); ++c) peaks[c] = std::max(peaks[c], std::fabs(row[c]));
    }
    part.matrix.release_pages();
  }
  return peaks;
}

}  // namespace

ColumnStatistics::ColumnStatistics(int columns)
    : lows(columns, std::numeric_limits<float>::infinity()),
      highs(columns, -std::numeric_limits<float>::infinity()),
      sums(columns) {}

ColumnStatistics ColumnStatistics::standard_normal(int columns) {
  ColumnStatistics statistics(columns);
  for (const float extreme : {-4.F, 4.F}) statistics.add(std::vector(columns, extreme));
  return statistics;
}

void ColumnStatistics::add(std::span<const float> matrix) {
  for (; !matrix.empty(); matrix = matrix.subspan(sums.size()), ++rows) {
    for (size_t c = 0; c < sums.size(); ++c) {
      lows[c] = std::min(lows[c], matrix[c]);
      highs[c] = std::max(highs[c], matrix[c]);
      sums[c] += matrix[c];
    }
  }
}

bool ColumnStatistics::finite() const {
  return std::ranges::all_of(sums, [](double sum) { return std::isfinite(sum); });
}

Quantization smooth(const Linear& op, const ColumnStatistics& input, ByteType type, Scales scales) {
  const size_t columns = op.in.columns;
  std::vector<float> reaches(columns);  // From the mean.
  for (size_t c = 0; c < columns; ++c)
    reaches[c] = std::max(input.highs[c] - input.mean(c), input.mean(c) - input.lows[c]);
  std::vector<float> weights = weight_peaks(op);
  raise_quiet_columns(reaches);
  raise_quiet_columns(weights);

  Quantization how{.type = type, .scales = scales};
  float peak = 0;
  for (size_t c = 0; c < columns; ++c)
    peak = std::max(peak, reaches[c] * how.factors.emplace_back(std::sqrt(weights[c] / reaches[c])));
  for (size_t c = 0; c < columns; ++c) {
    how.factors[c] *= top_of(type) / (headroom(type) * peak);
    how.offsets.push_back(-input.mean(c) * how.factors[c]);
  }
  return how;
}

}  // namespace fuseline
