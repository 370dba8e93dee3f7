// What the vectorised files share. Highway includes it once for each instruction set, and flips the guard.
#if defined(FUSELINE_CPU_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef FUSELINE_CPU_VECTORS_INL
#undef FUSELINE_CPU_VECTORS_INL
#else
#define FUSELINE_CPU_VECTORS_INL
#endif

#include <hwy/highway.h>

#include "kernels/cpu/simd.h"

HWY_BEFORE_NAMESPACE();
namespace fuseline::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, kMostLanes>;
using Vector = hn::Vec<Tag>;
constexpr Tag kTag;

HWY_INLINE int lanes() { return static_cast<int>(hn::Lanes(kTag)); }
HWY_INLINE Vector splat(float value) { return hn::Set(kTag, value); }

// e^x for x <= 0, to 2e-7 of itself. It is 0 below e^-60, since subnormal numbers are slow. NaN stays NaN.
HWY_INLINE Vector decay(Vector x) {
  const auto vanishes = hn::Lt(x, splat(-60));
  x = hn::IfThenZeroElse(vanishes, x);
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
  const Vector power =
      hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), shifted)));
  return hn::IfThenZeroElse(vanishes, hn::Mul(series, power));
}

}  // namespace fuseline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
