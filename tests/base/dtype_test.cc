#include "base/dtype.h"

#include <gtest/gtest.h>

#include <cmath>

namespace fuseline {
namespace {

uint16_t narrow(DType type, float value) {
  uint16_t bits = 0;
  from_floats(type, &value, &bits, 1);
  return bits;
}

float widen(DType type, uint16_t bits) {
  float value = 0;
  to_floats(type, &bits, &value, 1);
  return value;
}

TEST(DType, KnownValues) {
  EXPECT_EQ(widen(DType::kF16, 0x3c00), 1.0F);
  EXPECT_EQ(widen(DType::kF16, 0xfbff), -65504.0F);
  EXPECT_EQ(widen(DType::kF16, 0x0001), 0x1p-24F);
  EXPECT_EQ(widen(DType::kBF16, 0xc049), -3.140625F);
  EXPECT_EQ(narrow(DType::kF16, 65520.0F), 0x7c00);
  EXPECT_TRUE(std::isnan(widen(DType::kF16, narrow(DType::kF16, NAN))));
  EXPECT_TRUE(std::isnan(widen(DType::kBF16, narrow(DType::kBF16, NAN))));
}

TEST(DType, EveryValueSurvivesAndMidpointsRoundToEven) {
  for (const DType type : {DType::kF16, DType::kBF16}) {
    for (uint16_t bits = 0; std::isfinite(widen(type, bits + 1)); ++bits) {
      const double low = widen(type, bits);
      const auto middle = static_cast<float>((low + widen(type, bits + 1)) / 2);
      ASSERT_EQ(narrow(type, static_cast<float>(low)), bits);
      ASSERT_EQ(narrow(type, middle), bits + bits % 2);
      ASSERT_EQ(narrow(type, std::nextafter(middle, INFINITY)), bits + 1);
    }
  }
}

}  // namespace
}  // namespace fuseline
