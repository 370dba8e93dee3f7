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

void add_group(View out, int rows, const int32_t* sums, const ByteRows& in, const ColumnTerms& terms,
               int group) {
  const int columns = terms.columns;
  const int32_t* surpluses = terms.surpluses + int64_t{group} * terms.padded;
  const bool last = group == in.groups - 1;
  for (int r = 0; r < rows; ++r, sums += terms.padded) {
    const RowGroup row = in.groups_of(r)[group];
    const auto plus_group = [=](Vector total, int c) HWY_ATTR {
      const Ints surplus = hn::Add(hn::LoadU(kInts, surpluses + c), hn::Set(kInts, row.surplus));
      const Vector dots = hn::ConvertTo(kTag, hn::Sub(hn::LoadU(kInts, sums + c), surplus));
      total = hn::MulAdd(dots, splat(row.scale), group > 0 ? total : hn::Zero(kTag));
      return last ? hn::MulAdd(total, hn::LoadU(kTag, terms.scales + c), hn::LoadU(kTag, terms.bias + c))
                  : total;
    };
    float* x = out.row(r);
    int c = 0;
    for (; c + lanes() <= columns; c += lanes())
      hn::StoreU(plus_group(hn::LoadU(kTag, x + c), c), kTag, x + c);
    if (const size_t rest = columns - c; rest > 0)
      hn::StoreN(plus_group(hn::LoadN(kTag, x + c, rest), c), kTag, x + c, rest);
  }
}

int strip_columns() { return 2 * lanes(); }

// Winograd's inner product (1968) multiplies half as often as the plain one: (a0 + w2) (a2 + w0) is
// a0 w0 + a2 w2 and a surplus. That matters where 16-bit products come no faster than fp32's.
template <int kRows>
HWY_NOINLINE void multiply_strip(const GemmShape& shape, const std::byte* in, const int16_t* weights,
                                 int depth, int32_t* sums, bool adds) {
  const auto pair_at = [](const std::byte* at) HWY_ATTR {
    int32_t pair = 0;
    std::memcpy(&pair, at, sizeof(pair));
    return hn::BitCast(kShorts, hn::Set(kInts, pair));
  };
  const int64_t half = lanes();

  Ints held[kRows][2];
#pragma GCC unroll 16
  for (int r = 0; r < kRows; ++r) held[r][0] = held[r][1] = hn::Zero(kInts);
  for (int k = 0; k < depth; k += 4, in += 4 * sizeof(int16_t), weights += 8 * half) {
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
      const Shorts a01 = pair_at(in + r * shape.in_stride);
      const Shorts a23 = pair_at(in + r * shape.in_stride + 4);
#pragma GCC unroll 16
      for (int side = 0; side < 2; ++side) {
        const Shorts w01 = hn::Load(kShorts, weights + 2 * half * side);
        const Shorts w23 = hn::Load(kShorts, weights + 2 * half * (2 + side));
        held[r][side] =
            hn::Add(held[r][side], hn::WidenMulPairwiseAdd(kInts, hn::Add(a01, w23), hn::Add(a23, w01)));
      }
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < 2 * kRows; ++i) {
    int32_t* at = sums + i / 2 * shape.out_stride + i % 2 * half;
    hn::StoreU(hn::Add(held[i / 2][i % 2], adds ? hn::LoadU(kInts, at) : hn::Zero(kInts)), kInts, at);
  }
}

// A piece of a strip is widened once, and stays in the first cache while all the rows pass.
void multiply_wide(const GemmShape& shape, const std::byte* in, const int8_t* weights, int32_t* sums,
                   int rows) {
  constexpr int kPiece = 256;
  constexpr int kRows = HWY_REGISTERS >= 32 ? 6 : 3;  // More would spill their sums.
  constexpr hn::Rebind<int8_t, decltype(kShorts)> kBytes;
  HWY_ALIGN int16_t wide[kPiece * 2 * kMostLanes];
  for (int first = 0; first < shape.depth; first += kPiece, in += kPiece * sizeof(int16_t)) {
    const int depth = std::min(kPiece, shape.depth - first);
    for (int64_t c = 0; c < shape.columns; c += strip_columns()) {
      const int8_t* piece = weights + c * shape.depth + int64_t{first} * strip_columns();
      for (int i = 0; i < depth * strip_columns(); i += 2 * lanes())
        hn::Store(hn::PromoteTo(kShorts, hn::LoadU(kBytes, piece + i)), kShorts, wide + i);
      for (int r = 0; r < rows;) {
        const bool tall = r + kRows <= rows;
        (tall ? multiply_strip<kRows> : multiply_strip<1>)(shape, in + r * shape.in_stride, wide, depth,
                                                           sums + r * shape.out_stride + c, first > 0);
        r += tall ? kRows : 1;
      }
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

void multiply_wide(const GemmShape& shape, const std::byte* in, const int8_t* weights, int32_t* sums,
                   int rows) {
  HWY_DYNAMIC_DISPATCH(multiply_wide)(shape, in, weights, sums, rows);
}

}  // namespace fuseline::cpu
#endif
