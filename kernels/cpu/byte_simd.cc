#include "kernels/cpu/byte_simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernels/cpu/instruction_sets.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/byte_simd.cc"
#include <hwy/foreach_target.h>

// This must follow it.
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fuseline::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<Tag> kInts;
constexpr hn::Repartition<int16_t, Tag> kShorts;
using Ints = hn::Vec<decltype(kInts)>;
using Shorts = hn::Vec<decltype(kShorts)>;

// u, from column c on. It is 0 past the last column.
HWY_INLINE Vector smoothed(const float* x, const Quantization& how, int c) {
  const int count = std::clamp(static_cast<int>(how.factors.size()) - c, 0, lanes());
  if (count == 0) return hn::Zero(kTag);
#if HWY_NATIVE_FMA
  const auto load = [=](const float* row) HWY_ATTR {
    return count == lanes() ? hn::LoadU(kTag, row + c) : hn::LoadN(kTag, row + c, count);
  };
  return hn::MulAdd(load(x), load(how.factors.data()), load(how.offsets.data()));
#else
  std::array<float, kMostLanes> u{};
  for (int i = 0; i < count; ++i) u[i] = std::fma(x[c + i], how.factors[c + i], how.offsets[c + i]);
  return hn::LoadU(kTag, u.data());
#endif
}

// Sizes are in the order of their bits, with NaN above all.
HWY_INLINE float peak_of(const float* x, const Quantization& how, int first, int end) {
  Ints peak = hn::BitCast(kInts, splat(kLeastPeak));
  for (int c = first; c < end; c += lanes())
    peak = hn::Max(peak, hn::BitCast(kInts, hn::Abs(smoothed(x, how, c))));
  return std::bit_cast<float>(hn::ReduceMax(kInts, peak));
}

HWY_INLINE int32_t surplus_of(const int16_t* values, int count) {
  Ints twice = hn::Zero(kInts);
  for (int c = 0; c < count; c += 2 * lanes()) {
    const Shorts fours = hn::LoadU(kShorts, values + c);
    const Shorts swapped = hn::BitCast(kShorts, hn::Reverse2(kInts, hn::BitCast(kInts, fours)));
    twice = hn::Add(twice, hn::WidenMulPairwiseAdd(kInts, fours, swapped));
  }
  return hn::ReduceSum(kInts, twice) / 2;
}

void quantize_row(const ByteRows& out, const float* x, const Quantization& how) {
  constexpr float kTop = top_of(ByteType::kInt8);
  constexpr hn::Rebind<int16_t, Tag> kWide;
  constexpr hn::Rebind<uint8_t, Tag> kUnsigned;
  auto* wide = reinterpret_cast<int16_t*>(out.data);
  auto* bytes = reinterpret_cast<uint8_t*>(out.data);
  for (int group = 0; group < out.groups; ++group) {
    const int first = group * out.depth;
    const int end = first + out.depth;
    const float peak = how.scales == Scales::kCalibrated ? kTop : peak_of(x, how, first, end);
    const Vector inverse = splat(kTop / peak);
    for (int c = first; c < end; c += lanes()) {
      const Vector u = hn::Mul(smoothed(x, how, c), inverse);
      const Ints q = hn::NearestInt(hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(u), u), splat(-128), splat(kTop)));
      if (out.held == Held::kWide) {
        hn::StoreU(hn::DemoteTo(kWide, q), kWide, wide + c);
      } else {
        hn::StoreU(hn::DemoteTo(kUnsigned, hn::Add(q, hn::Set(kInts, 128))), kUnsigned, bytes + c);
      }
    }
    out.groups_of(0)[group] = {peak / kTop,
                               out.held == Held::kWide ? surplus_of(wide + first, out.depth) : 0};
  }
}

// `total` and the share of one more group, from column c on.
HWY_INLINE Vector plus_group(Vector total, Ints sums, const RowGroup& row, const int32_t* surpluses) {
  const Ints dots = hn::Sub(hn::Sub(sums, hn::LoadU(kInts, surpluses)), hn::Set(kInts, row.surplus));
  return hn::MulAdd(hn::ConvertTo(kTag, dots), splat(row.scale), total);
}

HWY_INLINE Vector finished(Vector total, const ColumnTerms& terms, int c) {
  return hn::MulAdd(total, hn::LoadU(kTag, terms.scales + c), hn::LoadU(kTag, terms.bias + c));
}

HWY_INLINE void store(Vector values, float* row, int c, int columns) {
  if (c + lanes() <= columns) {
    hn::StoreU(values, kTag, row + c);
  } else if (c < columns) {
    hn::StoreN(values, kTag, row + c, columns - c);
  }
}

void add_group(View out, int rows, const int32_t* sums, const ByteRows& in, const ColumnTerms& terms,
               int group) {
  const ColumnTerms own = terms;  // A copy, which no store can change.
  const int32_t* surpluses = own.surpluses + int64_t{group} * own.padded;
  const bool last = group == in.groups - 1;
  for (int r = 0; r < rows; ++r, sums += own.padded) {
    const RowGroup row = in.groups_of(r)[group];
    float* x = out.row(r);
    for (int c = 0; c < own.columns; c += lanes()) {
      Vector total = hn::Zero(kTag);
      if (group > 0)
        total = c + lanes() <= own.columns ? hn::LoadU(kTag, x + c) : hn::LoadN(kTag, x + c, own.columns - c);
      total = plus_group(total, hn::LoadU(kInts, sums + c), row, surpluses + c);
      store(last ? finished(total, own, c) : total, x, c, own.columns);
    }
  }
}

int strip_columns() { return 2 * lanes(); }

// Winograd's inner product (1968) multiplies half as often as the plain one: (a0 + w2) (a2 + w0) is
// a0 w0 + a2 w2 and a surplus. That matters where 16-bit products come no faster than fp32's.
template <int kRows>
HWY_NOINLINE void multiply_strip(View out, const ByteRows& in, const int8_t* weights,
                                 const ColumnTerms& terms, int column) {
  constexpr hn::Rebind<int8_t, decltype(kShorts)> kBytes;
  const int64_t stride = in.stride();
  const std::byte* values = in.data;
  const auto pair_at = [](const std::byte* at) HWY_ATTR {
    int32_t pair = 0;
    std::memcpy(&pair, at, sizeof(pair));
    return hn::BitCast(kShorts, hn::Set(kInts, pair));
  };

  Vector totals[kRows][2];
  for (auto& row : totals) row[0] = row[1] = hn::Zero(kTag);
  for (int group = 0; group < in.groups; ++group) {
    Ints sums[kRows][2];
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = hn::Zero(kInts);
    const std::byte* end = values + in.depth * sizeof(int16_t);
    do {
      Shorts w[4];  // The strip's two halves at depths 0 and 1, and then at 2 and 3.
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i, weights += 2 * lanes())
        w[i] = hn::PromoteTo(kShorts, hn::LoadU(kBytes, weights));
#pragma GCC unroll 4
      for (int r = 0; r < kRows; ++r) {
        const Shorts a01 = pair_at(values + r * stride);
        const Shorts a23 = pair_at(values + r * stride + 4);
#pragma GCC unroll 2
        for (int half = 0; half < 2; ++half) {
          const Ints products =
              hn::WidenMulPairwiseAdd(kInts, hn::Add(a01, w[2 + half]), hn::Add(a23, w[half]));
          sums[r][half] = hn::Add(sums[r][half], products);
        }
      }
      values += 8;
    } while (values != end);

    const int32_t* surpluses = terms.surpluses + int64_t{group} * terms.padded + column;
#pragma GCC unroll 4
    for (int r = 0; r < kRows; ++r) {
      const RowGroup& row = in.groups_of(r)[group];
      totals[r][0] = plus_group(totals[r][0], sums[r][0], row, surpluses);
      totals[r][1] = plus_group(totals[r][1], sums[r][1], row, surpluses + lanes());
    }
  }
  for (int r = 0; r < kRows; ++r) {
    for (int half = 0, c = column; half < 2; ++half, c += lanes())
      store(finished(totals[r][half], terms, c), out.row(r), c, terms.columns);
  }
}

void multiply_wide(View out, int rows, const ByteRows& in, const int8_t* weights, const ColumnTerms& terms) {
  constexpr int kBand = 32;  // So many rows stay in the second cache while all the strips pass.
  for (int first = 0; first < rows; first += kBand) {
    const int end = std::min(first + kBand, rows);
    for (int c = 0; c < terms.columns; c += strip_columns()) {
      const int8_t* strip = weights + int64_t{c} * in.groups * in.depth;
      int r = first;
      for (; r + 4 <= end; r += 4) multiply_strip<4>(out.at(r, 0), in.from(r), strip, terms, c);
      for (; r < end; ++r) multiply_strip<1>(out.at(r, 0), in.from(r), strip, terms, c);
    }
  }
}

}  // namespace
}  // namespace fuseline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fuseline::cpu {

HWY_EXPORT(quantize_row);
HWY_EXPORT(add_group);
HWY_EXPORT(strip_columns);
HWY_EXPORT(multiply_wide);

void quantize_row(const ByteRows& out, const float* x, const Quantization& how) {
  HWY_DYNAMIC_DISPATCH(quantize_row)(out, x, how);
}

void add_group(View out, int rows, const int32_t* sums, const ByteRows& in, const ColumnTerms& terms,
               int group) {
  HWY_DYNAMIC_DISPATCH(add_group)(out, rows, sums, in, terms, group);
}

int strip_columns() { return HWY_DYNAMIC_DISPATCH(strip_columns)(); }

void multiply_wide(View out, int rows, const ByteRows& in, const int8_t* weights, const ColumnTerms& terms) {
  HWY_DYNAMIC_DISPATCH(multiply_wide)(out, rows, in, weights, terms);
}

}  // namespace fuseline::cpu
#endif
