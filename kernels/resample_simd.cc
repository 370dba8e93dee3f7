#include "kernels/resample_simd.h"

#include <algorithm>
#include <cstring>

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/resample_simd.cc"
#include <hwy/foreach_target.h>
// This must follow it.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace fuseline::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
constexpr hn::CappedTag<int32_t, kBandRows> kSums;
constexpr hn::Rebind<uint8_t, decltype(kSums)> kBytes;
constexpr int kShift = ResampleTable::kFractionBits;
constexpr int32_t kHalf = 1 << (kShift - 1);

// `kColumnBytes` results; `in(t)` points at tap t's bytes. Three sums at a time hide a multiply's latency.
template <typename In>
HWY_INLINE void blend(const In& in, const int32_t* weights, int count, uint8_t* out) {
  const size_t lanes = hn::Lanes(kSums);
  for (size_t at = 0; at < kColumnBytes; at += 3 * lanes) {
    auto a = hn::Set(kSums, kHalf);
    auto b = a;
    auto c = a;
    for (int tap = 0; tap < count; ++tap) {
      const uint8_t* bytes = in(tap) + at;
      const auto weight = hn::Set(kSums, weights[tap]);
      a = hn::MulAdd(hn::PromoteTo(kSums, hn::LoadU(kBytes, bytes)), weight, a);
      b = hn::MulAdd(hn::PromoteTo(kSums, hn::LoadU(kBytes, bytes + lanes)), weight, b);
      c = hn::MulAdd(hn::PromoteTo(kSums, hn::LoadU(kBytes, bytes + 2 * lanes)), weight, c);
    }
    hn::StoreU(hn::DemoteTo(kBytes, hn::ShiftRight<kShift>(a)), kBytes, out + at);
    hn::StoreU(hn::DemoteTo(kBytes, hn::ShiftRight<kShift>(b)), kBytes, out + at + lanes);
    hn::StoreU(hn::DemoteTo(kBytes, hn::ShiftRight<kShift>(c)), kBytes, out + at + 2 * lanes);
  }
}

void blend_rows(const uint8_t* const* rows, const int32_t* weights, int count, int64_t bytes, uint8_t* out) {
  int64_t at = 0;
  for (; at + kColumnBytes <= bytes; at += kColumnBytes) {
    blend([&](int tap) { return rows[tap] + at; }, weights, count, out + at);
  }
  for (; at < bytes; ++at) {
    int32_t sum = kHalf;
    for (int tap = 0; tap < count; ++tap) sum += rows[tap][at] * weights[tap];
    out[at] = std::clamp(sum >> kShift, 0, 255);
  }
}

void blend_columns(const uint8_t* columns, const ResampleTable& table, uint8_t* out) {
  for (size_t x = 0; x < table.first.size(); ++x, out += kColumnBytes) {
    const uint8_t* first = columns + int64_t{kColumnBytes} * table.first[x];
    blend([first](int64_t tap) { return first + kColumnBytes * tap; }, &table.weights[x * table.taps],
          table.count[x], out);
  }
}

// The compiler's own vectors, since some targets' vectors in Highway cannot form an array.
using Line = uint8_t __attribute__((vector_size(kBandRows)));

// From 16 lines at `in(i)` to 16 at `out(i)`. Four perfect shuffles swap the bits of row and column.
template <typename In, typename Out>
HWY_INLINE void transpose(const In& in, const Out& out) {
  Line lines[kBandRows];
  HWY_UNROLL(16)
  for (int i = 0; i < kBandRows; ++i) std::memcpy(&lines[i], in(i), sizeof(Line));
  HWY_UNROLL(4)
  for (int round = 0; round < 4; ++round) {
    Line next[kBandRows];
    HWY_UNROLL(8)
    for (size_t i = 0; i < kBandRows / 2; ++i) {
      const Line a = lines[i];
      const Line b = lines[i + kBandRows / 2];
      next[2 * i] = __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      next[2 * i + 1] =
          __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
    HWY_UNROLL(16)
    for (int i = 0; i < kBandRows; ++i) lines[i] = next[i];
  }
  HWY_UNROLL(16)
  for (int i = 0; i < kBandRows; ++i) std::memcpy(out(i), &lines[i], sizeof(Line));
}

void band_to_columns(const uint8_t* band, int count, int64_t bytes, uint8_t* columns) {
  int64_t at = 0;
  for (; at + kBandRows <= bytes; at += kBandRows) {
    transpose([&](int row) { return band + std::min(row, count - 1) * bytes + at; },
              [&](int i) { return columns + (at + i) * kBandRows; });
  }
  for (; at < bytes; ++at) {
    for (int row = 0; row < kBandRows; ++row)
      columns[at * kBandRows + row] = band[std::min(row, count - 1) * bytes + at];
  }
}

void columns_to_band(const uint8_t* columns, int count, int64_t bytes, uint8_t* band) {
  uint8_t unused[kBandRows];
  int64_t at = 0;
  for (; at + kBandRows <= bytes; at += kBandRows) {
    transpose([&](int i) { return columns + (at + i) * kBandRows; },
              [&](int row) { return row < count ? band + row * bytes + at : unused; });
  }
  for (; at < bytes; ++at) {
    for (int row = 0; row < count; ++row) band[row * bytes + at] = columns[at * kBandRows + row];
  }
}

}  // namespace
}  // namespace fuseline::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fuseline {

HWY_EXPORT(blend_rows);
HWY_EXPORT(blend_columns);
HWY_EXPORT(band_to_columns);
HWY_EXPORT(columns_to_band);

void blend_rows(const uint8_t* const* rows, const int32_t* weights, int count, int64_t bytes, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(blend_rows)(rows, weights, count, bytes, out);
}
void blend_columns(const uint8_t* columns, const ResampleTable& table, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(blend_columns)(columns, table, out);
}
void band_to_columns(const uint8_t* band, int count, int64_t bytes, uint8_t* columns) {
  HWY_DYNAMIC_DISPATCH(band_to_columns)(band, count, bytes, columns);
}
void columns_to_band(const uint8_t* columns, int count, int64_t bytes, uint8_t* band) {
  HWY_DYNAMIC_DISPATCH(columns_to_band)(columns, count, bytes, band);
}

}  // namespace fuseline
#endif
