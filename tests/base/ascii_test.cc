#include "base/ascii.h"

#include <gtest/gtest.h>

namespace fuseline {
namespace {

TEST(AsciiTest, LowersOnlyAsciiLetters) { EXPECT_EQ(ascii_lower("@AZ[ Fp16 É"), "@az[ fp16 É"); }

}  // namespace
}  // namespace fuseline
