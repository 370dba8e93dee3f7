// When the next batch is closed.
#include "engine/batch_forecast.h"

#include <gtest/gtest.h>

namespace fuseline {
namespace {

using std::chrono::microseconds;

TEST(RunForecastTest, ABatchOfQueriesLeavesTheForecastOfAFullOne) {
  RunForecast forecast;
  forecast.record(12000, microseconds(900));
  forecast.record(16, microseconds(90));
  EXPECT_EQ(forecast.least_run_time(16), microseconds(90));
  EXPECT_EQ(forecast.least_run_time(13000), microseconds(900));
  EXPECT_EQ(forecast.least_run_time(10000), microseconds(750));
  EXPECT_EQ(forecast.least_run_time(500), Duration{});
}

TEST(LaunchForecastTest, OneQuickLaunchDoesNotMakeTheNextLate) {
  LaunchForecast forecast;
  forecast.record(microseconds(160));
  forecast.record(microseconds(10));
  const Duration left = microseconds(960) - forecast.delay_within(microseconds(960));
  EXPECT_GT(left, microseconds(160));
  EXPECT_LT(left, microseconds(480));
  EXPECT_EQ(forecast.delay_within(microseconds(90)), Duration{});
}

}  // namespace
}  // namespace fuseline
