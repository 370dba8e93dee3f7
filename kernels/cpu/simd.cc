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
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fuseline::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, HeadTask::kMostLanes>;
using Vector = hn::Vec<Tag>;
constexpr Tag kTag;

HWY_INLINE int lanes() { return static_cast<int>(hn::Lanes(kTag)); }
HWY_INLINE Vector splat(float value) { return hn::Set(kTag, value); }

// x = change(x, others...), element by element.
template <typename Change, typename... Rows>
HWY_INLINE void update(float* x, int columns, const Change& change, const Rows*... others) {
  int c = 0;
  for (; c + lanes() <= columns; c += lanes()) {
    hn::StoreU(change(hn::LoadU(kTag, x + c), hn::LoadU(kTag, others + c)...), kTag, x + c);
  }
  if (const size_t rest = columns - c; rest > 0) {
    hn::StoreN(change(hn::LoadN(kTag, x + c, rest), hn::LoadN(kTag, others + c, rest)...), kTag, x + c, rest);
  }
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

// e^x for x <= 0, to 2e-7 of itself. It stops falling at e^-60, since subnormal numbers are slow. NaN stays
// NaN.
HWY_INLINE Vector decay(Vector x) {
  x = hn::IfThenElse(hn::Lt(x, splat(-60)), splat(-60), x);
  // Adding 1.5 * 2^23 rounds x / ln 2 to a whole number n, and leaves n + 127 in the low bits.
  const Vector magic = splat(0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, splat(1.44269504F), magic);
  const Vector n = hn::Sub(shifted, magic);
  // ln 2 in two parts, the first short enough for an exact product.
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4F), hn::NegMulAdd(n, splat(0.693359375F), x));
  Vector series = hn::MulAdd(r, splat(1.0F / 720), splat(1.0F / 120));
  series = hn::MulAdd(series, r, splat(1.0F / 24));
  series = hn::MulAdd(series, r, splat(1.0F / 6));
  series = hn::MulAdd(series, r, splat(0.5F));
  series = hn::MulAdd(series, r, splat(1));
  series = hn::MulAdd(series, r, splat(1));
  return hn::Mul(series,
                 hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), shifted))));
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

HWY_INLINE Vector gelu_tanh(Vector x) {
  const Vector inner =
      hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(0.79788456F * 0.044715F), splat(0.79788456F)));
  const Vector half = hn::Mul(x, splat(0.5F));
  return hn::MulAdd(half, hn::Tanh(kTag, inner), half);
}

void add_row(float* x, const float* other, int columns) {
  update(x, columns, [](Vector a, Vector b) HWY_ATTR { return hn::Add(a, b); }, other);
}

void max_row(float* x, const float* other, int columns) {
  const auto larger = [](Vector a, Vector b)
                          HWY_ATTR { return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a); };
  update(x, columns, larger, other);
}

void activate_row(float* x, int columns, Activation activation) {
  switch (activation) {
    case Activation::kNone:
      break;
    case Activation::kGelu:
      update(x, columns, [](Vector a) HWY_ATTR { return gelu(a); });
      break;
    case Activation::kGeluTanh:
      update(x, columns, [](Vector a) HWY_ATTR { return gelu_tanh(a); });
      break;
    case Activation::kRelu:
      update(x, columns, [](Vector a) HWY_ATTR { return relu(a); });
      break;
    case Activation::kTanh:
      update(x, columns, [](Vector a) HWY_ATTR { return hn::Tanh(kTag, a); });
      break;
  }
}

void normalize_row(float* x, const float* gain, const float* bias, int columns, float epsilon) {
  const auto itself = [](Vector a) HWY_ATTR { return a; };
  // The second sum takes back what the first lost on a row with a large mean.
  float mean = mean_about(x, columns, 0, itself);
  mean += mean_about(x, columns, mean, itself);
  const float variance = mean_about(x, columns, mean, [](Vector a) HWY_ATTR { return hn::Mul(a, a); });
  const float scale = 1 / std::sqrt(variance + epsilon);
  const auto normalized = [=](Vector a, Vector g, Vector b) HWY_ATTR {
    return hn::MulAdd(hn::Mul(hn::Sub(a, splat(mean)), splat(scale)), g, b);
  };
  update(x, columns, normalized, gain, bias);
}

// Attention keeps one query in each lane, so the softmax needs no sum across lanes and no mask.

// c[rows, width] = a[rows, depth] * b[depth, width], where the width is kVectors vectors and a's element (r,
// d) is a[r * row_step + d * depth_step]. It goes four rows at a time, so `c` needs room for three more.
template <int kVectors>
HWY_INLINE void multiply(const float* a, int64_t row_step, int64_t depth_step, int rows, int depth,
                         const float* b, float* c) {
  const int64_t width = int64_t{kVectors} * lanes();
  for (int r = 0; r < rows; r += 4) {
    const float* a0 = a + r * row_step;
    const float* a1 = a + std::min(r + 1, rows - 1) * row_step;
    const float* a2 = a + std::min(r + 2, rows - 1) * row_step;
    const float* a3 = a + std::min(r + 3, rows - 1) * row_step;
    // Scalable vectors cannot be put in arrays.
    Vector left0 = hn::Zero(kTag), left1 = left0, left2 = left0, left3 = left0;
    Vector right0 = left0, right1 = left0, right2 = left0, right3 = left0;
    for (int64_t d = 0; d < depth; ++d) {
      const auto accumulate = [&](const float* row, Vector& left, Vector& right) HWY_ATTR {
        const Vector factor = splat(row[d * depth_step]);
        left = hn::MulAdd(factor, hn::Load(kTag, b + d * width), left);
        if (kVectors == 2) right = hn::MulAdd(factor, hn::Load(kTag, b + d * width + lanes()), right);
      };
      accumulate(a0, left0, right0);
      accumulate(a1, left1, right1);
      accumulate(a2, left2, right2);
      accumulate(a3, left3, right3);
    }
    const auto store = [&](int row, Vector left, Vector right) HWY_ATTR {
      hn::Store(left, kTag, c + row * width);
      if (kVectors == 2) hn::Store(right, kTag, c + row * width + lanes());
    };
    store(r, left0, right0);
    store(r + 1, left1, right1);
    store(r + 2, left2, right2);
    store(r + 3, left3, right3);
  }
}

// Turns a vector's width of scores[keys, width] into weights, and returns their sums.
HWY_INLINE Vector weigh(float* scores, int keys, int64_t width, float scale) {
  Vector largest = hn::Load(kTag, scores);
  for (int key = 1; key < keys; ++key) largest = hn::Max(largest, hn::Load(kTag, scores + key * width));
  Vector total = hn::Zero(kTag);
  for (int key = 0; key < keys; ++key) {
    const Vector weight =
        decay(hn::Mul(hn::Sub(hn::Load(kTag, scores + key * width), largest), splat(scale)));
    hn::Store(weight, kTag, scores + key * width);
    total = hn::Add(total, weight);
  }
  return total;
}

// Up to kVectors vectors of queries, from `first` on.
template <int kVectors>
void attend_block(const HeadTask& task, int first, float* scratch) {
  const int64_t width = int64_t{kVectors} * lanes();
  const int64_t count = std::min<int64_t>(width, task.queries - first);
  float* queries = scratch;                        // [size, width]
  float* sums = queries + task.size * width;       // [size + 3, width]
  float* totals = sums + (task.size + 3) * width;  // [width]
  float* scores = totals + width;                  // [keys + 3, width]

  if (count < width) std::fill_n(queries, task.size * width, 0.0F);
  for (int i = 0; i < count; ++i) {
    const float* query = task.q.row(first + i);
    for (int c = 0; c < task.size; ++c) queries[c * width + i] = query[c];
  }
  multiply<kVectors>(task.k.data, task.k.stride, 1, task.keys, task.size, queries, scores);
  for (int i = 0; i < width; i += lanes()) {
    hn::Store(hn::Div(splat(1), weigh(scores + i, task.keys, width, task.scale)), kTag, totals + i);
  }
  multiply<kVectors>(task.v.data, 1, task.v.stride, task.size, task.keys, scores, sums);
  for (int i = 0; i < count; ++i) {
    float* out = task.out.row(first + i);
    const float share = totals[i];
    for (int c = 0; c < task.size; ++c) out[c] = sums[c * width + i] * share;
  }
}

void attend(const HeadTask& whole, float* scratch) {
  HeadTask task = whole;
  if (task.keys > 32) {
    // Rows of packed QKV lie kilobytes apart and so share few cache sets; copies side by side stay cached.
    float* copy = scratch + HeadTask::scratch_floats(task.keys, task.size);
    for (View* view : {&task.k, &task.v}) {
      copy -= int64_t{task.keys} * task.size;
      const View dense{copy, task.size};
      for (int key = 0; key < task.keys; ++key) std::copy_n(view->row(key), task.size, dense.row(key));
      *view = dense;
    }
  }
  int first = 0;
  for (; task.queries - first > lanes(); first += 2 * lanes()) attend_block<2>(task, first, scratch);
  if (first < task.queries) attend_block<1>(task, first, scratch);
}

}  // namespace
}  // namespace fuseline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fuseline::cpu {

HWY_EXPORT(add_row);
HWY_EXPORT(max_row);
HWY_EXPORT(activate_row);
HWY_EXPORT(normalize_row);
HWY_EXPORT(attend);

void add_row(float* x, const float* other, int columns) { HWY_DYNAMIC_DISPATCH(add_row)(x, other, columns); }

void max_row(float* x, const float* other, int columns) { HWY_DYNAMIC_DISPATCH(max_row)(x, other, columns); }

void activate_row(float* x, int columns, Activation activation) {
  HWY_DYNAMIC_DISPATCH(activate_row)(x, columns, activation);
}

void normalize_row(float* x, const float* gain, const float* bias, int columns, float epsilon) {
  HWY_DYNAMIC_DISPATCH(normalize_row)(x, gain, bias, columns, epsilon);
}

void attend(const HeadTask& task, float* scratch) { HWY_DYNAMIC_DISPATCH(attend)(task, scratch); }

}  // namespace fuseline::cpu
#endif
