// The ops of kernels/include/conv.h.
#include <algorithm>
#include <cmath>

#include "kernels/reference/loops.h"
#include "kernels/reference/ops.h"

namespace fuseline::reference {

void Evaluation::compute(const Conv& op, Matrix& out) const {
  const std::vector<float> weights = rounded(op.weights.matrix);
  const std::vector<float> bias =
      op.weights.bias ? rounded(op.weights.bias) : std::vector<float>(out.columns);
  const int64_t depth = op.weights.matrix.columns;
  const int factor = op.upsamples ? 2 : 1;
  parallel_for(threads_, out.rows(), [&](int64_t r) {
    const int64_t s = sequence_of(out.kind, r);
    const PictureSize from = shape_.picture(op.in.rows, s);
    const int64_t pixel = r - first_row(out.kind, s);
    const int width = shape_.picture(out.kind, s).width;
    std::vector<float> seen(depth);  // [inputs, down, across], as the weights.
    for (int64_t i = 0; i < op.down.size; ++i) {
      for (int64_t j = 0; j < op.across.size; ++j) {
        const int64_t y = pixel / width * op.down.stride + i * op.down.dilation - op.down.before;
        const int64_t x = pixel % width * op.across.stride + j * op.across.dilation - op.across.before;
        if (y < 0 || x < 0 || y / factor >= from.height || x / factor >= from.width) continue;
        const float* in = row(op.in, first_row(op.in.rows, s) + y / factor * from.width + x / factor);
        for (int64_t c = 0; c < op.in.columns; ++c) seen[(c * op.down.size + i) * op.across.size + j] = in[c];
      }
    }
    for (int c = 0; c < out.columns; ++c)
      out.row(r)[c] = round(dot(seen.data(), &weights[c * depth], depth) + bias[c]);
  });
  if (op.residual) add(op.residual, out);
}

void Evaluation::compute(const GroupNorm& op, Matrix& out) const {
  const std::vector<float> gain = rounded(op.weights.gain);
  const std::vector<float> bias =
      op.weights.bias ? rounded(op.weights.bias) : std::vector<float>(out.columns);
  const int width = op.in.columns / op.groups;
  parallel_for(threads_, int64_t{sequences()} * op.groups, [&](int64_t task) {
    const int first = first_row(out.kind, task / op.groups);
    const int end = first_row(out.kind, task / op.groups + 1);
    const int left = static_cast<int>(task % op.groups) * width;
    const auto for_each = [&](const auto& use) {
      for (int r = first; r < end; ++r) {
        for (int c = left; c < left + width; ++c) use(row(op.in, r)[c], r, c);
      }
    };
    const double count = static_cast<double>(end - first) * width;
    double mean = 0;
    double variance = 0;
    for_each([&](double x, int, int) { mean += x / count; });
    for_each([&](double x, int, int) { variance += (x - mean) * (x - mean) / count; });
    const double deviation = std::sqrt(variance + op.weights.epsilon);
    for_each([&](double x, int r, int c) {
      out.row(r)[c] = round(activate(op.activation, round((x - mean) / deviation * gain[c] + bias[c])));
    });
  });
}

}  // namespace fuseline::reference
