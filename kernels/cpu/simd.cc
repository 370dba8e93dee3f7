#include "kernels/cpu/simd.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/instruction_sets.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd.cc"
#include <hwy/foreach_target.h>
// These must follow it.
#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fuseline::cpu::HWY_NAMESPACE {
namespace {

// out = function(rows...), element by element. `out` may be one of the rows.
template <typename Function, typename... Rows>
HWY_INLINE void map(float* out, int columns, const Function& function, const Rows*... rows) {
  int c = 0;
  for (; c + lanes() <= columns; c += lanes())
    hn::StoreU(function(hn::LoadU(kTag, rows + c)...), kTag, out + c);
  if (const size_t rest = columns - c; rest > 0)
    hn::StoreN(function(hn::LoadN(kTag, rows + c, rest)...), kTag, out + c, rest);
}

// The mean of term(x - centre), where term(0) is 0.
template <typename Term>
HWY_INLINE float mean_about(const float* x, int columns, float centre, const Term& term) {
  const Vector middle = splat(centre);
  Vector sum = hn::Zero(kTag);
  int c = 0;
  for (; c + lanes() <= columns; c += lanes())
    sum = hn::Add(sum, term(hn::Sub(hn::LoadU(kTag, x + c), middle)));
  if (c < columns) sum = hn::Add(sum, term(hn::Sub(hn::LoadNOr(middle, kTag, x + c, columns - c), middle)));
  return hn::ReduceSum(kTag, sum) / static_cast<float>(columns);
}

HWY_INLINE Vector relu(Vector x) { return hn::IfThenZeroElse(hn::Lt(x, hn::Zero(kTag)), x); }

// relu(x) - |x| * erfc(|x| / sqrt 2) / 2, with erfc to 1.5e-7 by Abramowitz and Stegun's formula 7.1.26.
HWY_INLINE Vector gelu(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector t = hn::Div(splat(1), hn::MulAdd(size, splat(0.3275911F * 0.70710678F), splat(1)));
  Vector series = hn::MulAdd(t, splat(1.061405429F / 2), splat(-1.453152027F / 2));
  series = hn::MulAdd(series, t, splat(1.421413741F / 2));
  series = hn::MulAdd(series, t, splat(-0.284496736F / 2));
  series = hn::MulAdd(series, t, splat(0.254829592F / 2));
  const Vector bell = decay(hn::Mul(hn::Mul(x, x), splat(-0.5F)));
  return hn::NegMulAdd(hn::Mul(hn::Mul(size, t), series), bell, relu(x));
}

HWY_INLINE Vector times_sigmoid(Vector x, Vector of) {
  const Vector small = decay(hn::Neg(hn::Abs(of)));
  const Vector above = hn::IfThenElse(hn::Lt(of, hn::Zero(kTag)), hn::Mul(x, small), x);
  return hn::Div(above, hn::Add(small, splat(1)));
}

// (1 + tanh y) / 2 is sigmoid(2 y).
HWY_INLINE Vector gelu_tanh(Vector x) {
  return times_sigmoid(
      x, hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(1.59576912F * 0.044715F), splat(1.59576912F))));
}

// Calls use(f), where f is the activation of a vector.
template <typename Use>
HWY_INLINE void with_activation(Activation activation, const Use& use) {
  switch (activation) {
    case Activation::kNone:
      return use([](Vector a) HWY_ATTR { return a; });
    case Activation::kGelu:
      return use([](Vector a) HWY_ATTR { return gelu(a); });
    case Activation::kGeluTanh:
      return use([](Vector a) HWY_ATTR { return gelu_tanh(a); });
    case Activation::kRelu:
      return use([](Vector a) HWY_ATTR { return relu(a); });
    case Activation::kTanh:
      return use([](Vector a) HWY_ATTR { return hn::Tanh(kTag, a); });
    case Activation::kSilu:
      return use([](Vector a) HWY_ATTR { return times_sigmoid(a, a); });
    case Activation::kQuickGelu:
      return use([](Vector a) HWY_ATTR { return times_sigmoid(a, hn::Mul(a, splat(1.702F))); });
  }
}

void add_row(float* x, const float* other, int columns) {
  map(x, columns, [](Vector a, Vector b) HWY_ATTR { return hn::Add(a, b); }, x, other);
}

void add_multiple(float* x, const float* other, int columns, float factor) {
  map(x, columns, [=](Vector a, Vector b) HWY_ATTR { return hn::MulAdd(b, splat(factor), a); }, x, other);
}

HWY_INLINE Vector larger_or_nan(Vector a, Vector b) {
  return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a);
}

void max_row(float* x, const float* other, int columns) {
  map(x, columns, [](Vector a, Vector b) HWY_ATTR { return larger_or_nan(a, b); }, x, other);
}

void activate_row(float* x, int columns, Activation activation) {
  if (activation == Activation::kNone) return;
  with_activation(activation, [=](const auto& activate) HWY_ATTR { map(x, columns, activate, x); });
}

void gate_row(float* out, const float* gate, const float* value, int columns, Activation activation) {
  with_activation(activation, [=](const auto& activate) HWY_ATTR {
    map(out, columns, [&](Vector a, Vector b) HWY_ATTR { return hn::Mul(activate(a), b); }, gate, value);
  });
}

void normalize_row(float* out, const float* x, int columns, const NormTerms& norm) {
  float mean = 0;
  if (norm.subtracts_mean) {
    const auto itself = [](Vector a) HWY_ATTR { return a; };
    // The second sum takes back what the first lost on a row with a large mean.
    mean = mean_about(x, columns, 0, itself);
    mean += mean_about(x, columns, mean, itself);
  }
  const float variance = mean_about(x, columns, mean, [](Vector a) HWY_ATTR { return hn::Mul(a, a); });
  const float scale = 1 / std::sqrt(variance + norm.epsilon);
  const auto normalized = [=](Vector a, Vector factor, Vector offset) HWY_ATTR {
    return hn::MulAdd(hn::Mul(hn::Sub(a, splat(mean)), splat(scale)), factor, offset);
  };
  map(out, columns, normalized, x, norm.factors, norm.offsets);
}

void rotate_row(float* x, const float* turns, int columns) {
  const int half = columns / 2;
  for (int c = 0; c < half; c += lanes()) {
    const size_t count = std::min(lanes(), half - c);
    const Vector left = hn::LoadN(kTag, x + c, count);
    const Vector right = hn::LoadN(kTag, x + half + c, count);
    const Vector cos = hn::LoadN(kTag, turns + c, count);
    const Vector sin = hn::LoadN(kTag, turns + half + c, count);
    hn::StoreN(hn::NegMulAdd(right, sin, hn::Mul(left, cos)), kTag, x + c, count);
    hn::StoreN(hn::MulAdd(left, sin, hn::Mul(right, cos)), kTag, x + half + c, count);
  }
}

// Calls use(first column, load), where load(p) reads one vector's columns at p, with zeros after the last.
template <typename Use>
HWY_INLINE void for_each_vector(int columns, const Use& use) {
  int c = 0;
  for (; c + lanes() <= columns; c += lanes())
    use(c, [](const float* p) HWY_ATTR { return hn::LoadU(kTag, p); });
  if (c < columns) use(c, [=](const float* p) HWY_ATTR { return hn::LoadN(kTag, p, columns - c); });
}

float largest_of(const float* x, int columns) {
  const Vector least = hn::Neg(hn::Inf(kTag));
  Vector largest = least;
  int c = 0;
  for (; c + lanes() <= columns; c += lanes()) largest = larger_or_nan(largest, hn::LoadU(kTag, x + c));
  if (c < columns) largest = larger_or_nan(largest, hn::LoadNOr(least, kTag, x + c, columns - c));
  return hn::AllFalse(kTag, hn::IsNaN(largest)) ? hn::ReduceMax(kTag, largest) : NAN;
}

void softmax_row(float* x, int columns) {
  const float largest = largest_of(x, columns);
  map(x, columns, [=](Vector a) HWY_ATTR { return decay(hn::Sub(a, splat(largest))); }, x);
  Vector sum = hn::Zero(kTag);
  for_each_vector(columns, [&](int c, const auto& load) HWY_ATTR { sum = hn::Add(sum, load(x + c)); });
  const float total = hn::ReduceSum(kTag, sum);
  map(x, columns, [=](Vector a) HWY_ATTR { return hn::Div(a, splat(total)); }, x);
}

void dot_rows(float* out, View matrix, int rows, const float* x, int columns, float scale) {
  for (int r = 0; r < rows; ++r) {
    Vector sum = hn::Zero(kTag);
    for_each_vector(columns, [&](int c, const auto& load)
                                 HWY_ATTR { sum = hn::MulAdd(load(matrix.row(r) + c), load(x + c), sum); });
    out[r] = scale * hn::ReduceSum(kTag, sum);
  }
}

void mix_rows(float* out, View matrix, int rows, const float* weights, int columns) {
  std::fill_n(out, columns, 0.0F);
  for (int r = 0; r < rows; ++r) add_multiple(out, matrix.row(r), columns, weights[r]);
}

// The sum is of the distances from the first row, so that a large mean costs no precision.
void column_moments(float* means, float* squares, View matrix, int rows, int columns) {
  std::fill_n(means, columns, 0.0F);
  std::fill_n(squares, columns, 0.0F);
  const auto add_distance = [](Vector sum, Vector a, Vector first)
                                HWY_ATTR { return hn::Add(sum, hn::Sub(a, first)); };
  for (int r = 1; r < rows; ++r) map(means, columns, add_distance, means, matrix.row(r), matrix.data);
  const float share = 1 / static_cast<float>(rows);
  map(
      means, columns, [=](Vector sum, Vector first) HWY_ATTR { return hn::MulAdd(sum, splat(share), first); },
      means, matrix.data);
  const auto add_square = [](Vector sum, Vector a, Vector mean)
                              HWY_ATTR { return hn::MulAdd(hn::Sub(a, mean), hn::Sub(a, mean), sum); };
  for (int r = 0; r < rows; ++r) map(squares, columns, add_square, squares, matrix.row(r), means);
}

void rescale_row(float* out, const float* x, int columns, const Rescaling& terms, Activation activation) {
  const auto rescaled = [=](Vector a, Vector mean, Vector factor, Vector offset) HWY_ATTR {
    const Vector y = hn::MulAdd(hn::Sub(a, mean), factor, offset);
    return activation == Activation::kSilu ? times_sigmoid(y, y) : y;
  };
  map(out, columns, rescaled, x, terms.means, terms.factors, terms.offsets);
}

}  // namespace
}  // namespace fuseline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fuseline::cpu {

HWY_EXPORT(add_row);
HWY_EXPORT(add_multiple);
HWY_EXPORT(max_row);
HWY_EXPORT(activate_row);
HWY_EXPORT(gate_row);
HWY_EXPORT(normalize_row);
HWY_EXPORT(rotate_row);
HWY_EXPORT(largest_of);
HWY_EXPORT(softmax_row);
HWY_EXPORT(dot_rows);
HWY_EXPORT(mix_rows);
HWY_EXPORT(column_moments);
HWY_EXPORT(rescale_row);

void add_row(float* x, const float* other, int columns) { HWY_DYNAMIC_DISPATCH(add_row)(x, other, columns); }

void add_multiple(float* x, const float* other, int columns, float factor) {
  HWY_DYNAMIC_DISPATCH(add_multiple)(x, other, columns, factor);
}

void max_row(float* x, const float* other, int columns) { HWY_DYNAMIC_DISPATCH(max_row)(x, other, columns); }

void activate_row(float* x, int columns, Activation activation) {
  HWY_DYNAMIC_DISPATCH(activate_row)(x, columns, activation);
}

void gate_row(float* out, const float* gate, const float* value, int columns, Activation activation) {
  HWY_DYNAMIC_DISPATCH(gate_row)(out, gate, value, columns, activation);
}

void normalize_row(float* out, const float* x, int columns, const NormTerms& norm) {
  HWY_DYNAMIC_DISPATCH(normalize_row)(out, x, columns, norm);
}

void rotate_row(float* x, const float* turns, int columns) {
  HWY_DYNAMIC_DISPATCH(rotate_row)(x, turns, columns);
}

float largest_of(const float* x, int columns) { return HWY_DYNAMIC_DISPATCH(largest_of)(x, columns); }

void softmax_row(float* x, int columns) { HWY_DYNAMIC_DISPATCH(softmax_row)(x, columns); }

void dot_rows(float* out, View matrix, int rows, const float* x, int columns, float scale) {
  HWY_DYNAMIC_DISPATCH(dot_rows)(out, matrix, rows, x, columns, scale);
}

void mix_rows(float* out, View matrix, int rows, const float* weights, int columns) {
  HWY_DYNAMIC_DISPATCH(mix_rows)(out, matrix, rows, weights, columns);
}

void column_moments(float* means, float* squares, View matrix, int rows, int columns) {
  HWY_DYNAMIC_DISPATCH(column_moments)(means, squares, matrix, rows, columns);
}

void rescale_row(float* out, const float* x, int columns, const Rescaling& terms, Activation activation) {
  HWY_DYNAMIC_DISPATCH(rescale_row)(out, x, columns, terms, activation);
}

}  // namespace fuseline::cpu
#endif
