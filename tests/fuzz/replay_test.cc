// Keeps the fuzz targets working. What they find is kept as a test of the parser's own layer.
#include <gtest/gtest.h>

#include "tests/fuzz/target.h"
#include "tests/models/tiny_models.h"

namespace fuseline::fuzz {
namespace {

class Fuzzing : public testing::TestWithParam<std::string> {};

TEST_P(Fuzzing, SeedsAreAcceptedAndCutOnesDoNoHarm) {
  const Target target = targets().at(GetParam())();
  ASSERT_FALSE(target.seeds.empty());
  for (const std::string& seed : target.seeds) {
    SCOPED_TRACE(testing::PrintToString(seed.substr(0, 300)));
    EXPECT_EQ(tiny::outcome([&] { target.run(seed); }), "ok");
    for (const size_t size : {size_t{0}, seed.size() / 3, seed.size() / 2, seed.size() - 1}) {
      const std::string outcome = tiny::outcome([&] { target.run(seed.substr(0, size)); });
      EXPECT_FALSE(outcome.starts_with("internal")) << size << " bytes gave " << outcome;
    }
  }
}

std::vector<std::string> target_names() {
  std::vector<std::string> names;

  for (const auto& [name, make] : targets()) names.emplace_back(name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Targets, Fuzzing, testing::ValuesIn(target_names()),
                         [](const auto& info) { return info.param; });

}  // namespace
}  // namespace fuseline::fuzz
