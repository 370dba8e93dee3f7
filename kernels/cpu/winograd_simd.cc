#include "kernels/cpu/winograd_simd.h"

#include "kernels/cpu/instruction_sets.h"

// Highway compiles this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/winograd_simd.cc"
#include <hwy/foreach_target.h>
// This must follow it.
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace fuseline::cpu::HWY_NAMESPACE {
namespace {

void spread_line(View out, FourRows first, FourRows second, float sign, int columns) {
  for (int c = 0; c < columns; c += lanes()) {
    const auto term = [&](int j) HWY_ATTR {
      return hn::MulAdd(hn::LoadU(kTag, second[j] + c), splat(sign), hn::LoadU(kTag, first[j] + c));
    };
    const Vector t0 = term(0), t1 = term(1), t2 = term(2), t3 = term(3);
    hn::StoreU(hn::Sub(t0, t2), kTag, out.row(0) + c);
    hn::StoreU(hn::Add(t1, t2), kTag, out.row(1) + c);
    hn::StoreU(hn::Sub(t2, t1), kTag, out.row(2) + c);
    hn::StoreU(hn::Sub(t1, t3), kTag, out.row(3) + c);
  }
}

void fold_line(float* left, float* right, FourRows m, float sign, int columns) {
  for (int c = 0; c < columns; c += lanes()) {
    const auto term = [&](int j) HWY_ATTR { return hn::LoadU(kTag, m[j] + c); };
    const auto add = [&](float* to, Vector sum) HWY_ATTR {
      hn::StoreU(hn::MulAdd(sum, splat(sign), hn::LoadU(kTag, to + c)), kTag, to + c);
    };
    const Vector m1 = term(1), m2 = term(2);
    add(left, hn::Add(hn::Add(m1, m2), term(0)));
    add(right, hn::Sub(hn::Sub(m1, m2), term(3)));
  }
}

}  // namespace
}  // namespace fuseline::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace fuseline::cpu {

HWY_EXPORT(spread_line);
HWY_EXPORT(fold_line);

void spread_line(View out, const FourRows& first, const FourRows& second, float sign, int columns) {
  HWY_DYNAMIC_DISPATCH(spread_line)(out, first, second, sign, columns);
}

void fold_line(float* left, float* right, const FourRows& m, float sign, int columns) {
  HWY_DYNAMIC_DISPATCH(fold_line)(left, right, m, sign, columns);
}

}  // namespace fuseline::cpu
#endif
