#include "quantize/measure.h"

#include <gtest/gtest.h>

#include <cmath>

namespace fuseline {
namespace {

TEST(Measure, VectorsGetTheirCosine) {
  const Measure measure({.width = 2}, {{1, 0}, {3, 4}, {0, 0}, {1, 1}});
  const Accuracy accuracy = measure({{5, 0}, {4, 3}, {0, 0}, {NAN, 1}});
  EXPECT_NEAR(accuracy.mean, (1 + 0.96 + 1 + 0) / 4, 1e-12);
  EXPECT_EQ(accuracy.least, 0);
  EXPECT_EQ(accuracy.samples, 4);
}

TEST(Measure, AMeanMustClearTheLimitByItsOwnUncertainty) {
  const Accuracy accuracy = Measure({.width = 2}, {{1, 0}, {3, 4}})({{1, 0}, {4, 3}});
  EXPECT_NEAR(accuracy.standard_error, 0.02, 1e-12);
  EXPECT_FALSE(accuracy.meets(0.95));
  EXPECT_TRUE(accuracy.meets(0.93));
}

TEST(Measure, SparseVectorsIgnoreLogitsThatGiveNoWeight) {
  const Measure measure({.output = Output::kSparse, .width = 3}, {{2, -1, -9}});
  EXPECT_EQ(measure({{2, -7, -1}}).mean, 1);
  EXPECT_NEAR(measure({{2, 2, -9}}).mean, std::sqrt(0.5), 1e-6);
}

TEST(Measure, OneScoreIsHeldToItsSpreadAndNotItsSize) {
  const Measure measure({.output = Output::kLogits, .width = 1, .scoring = Scoring::kSigmoid}, {{96}, {104}});
  EXPECT_NEAR(measure({{99}, {107}}).mean, 0.8, 1e-12);
}

TEST(Measure, ASoftmaxSeesNoShift) {
  for (const Output output : {Output::kLogits, Output::kTokenLogits}) {
    const Measure measure({.output = output, .width = 2, .scoring = Scoring::kSoftmax}, {{4, -4}, {-4, 4}});
    EXPECT_EQ(measure({{14, 6}, {-5, 3}}).mean, 1);
    EXPECT_NEAR(measure({{7, -7}, {-1, 1}}).mean, 0.8, 1e-12);
  }
}

TEST(Measure, SamplesThatScoreAlikeDoNotMagnifyAnErrorUnlessScoresAreRaw) {
  const auto mean = [](Scoring scoring) {
    const Measure measure({.output = Output::kLogits, .width = 1, .scoring = scoring}, {{-8.01F}, {-7.99F}});
    return measure({{-8}, {-8}}).mean;
  };
  EXPECT_GT(mean(Scoring::kSigmoid), 0.9999);
  EXPECT_NEAR(mean(Scoring::kRaw), std::sqrt(0.5), 1e-3);
}

}  // namespace
}  // namespace fuseline
