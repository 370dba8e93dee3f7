#include "quantize/search.h"

#include <gmock/gmock.h>

#include <map>

#include "base/status.h"

namespace fuseline {
namespace {

using testing::ElementsAre;

// Twelve blocks, whose layers' errors add up.
struct MadeUpModel {
  explicit MadeUpModel(double usual, const std::map<std::string, double>& special = {}) {
    for (int block = 0; block < 12; ++block) {
      for (const auto& [kind, work] : {std::pair{"qkv", 3}, {"out", 1}, {"up", 4}, {"down", 4}}) {
        const std::string name = text("{}.{}", block, kind);
        layers.push_back({.name = name, .share = work / 144.});
        errors.push_back(special.contains(name) ? special.at(name) : usual);
      }
    }
  }

  double error_of(const Selection& selection) {
    ++runs;
    double error = 0;
    for (size_t i = 0; i < errors.size(); ++i) error += selection[i] ? errors[i] : 0;
    return std::min(error, 1.);
  }

  Choice choose(double min_cosine, double estimates_off_by = 1) {
    return choose_layers(
        layers, min_cosine,
        {.estimate = [&](const Selection& selection) { return estimates_off_by * error_of(selection); },
         .check = [&](const Selection& selection) { return Accuracy{.mean = 1 - error_of(selection)}; }});
  }

  std::vector<std::string> kept(const Choice& choice) const {
    std::vector<std::string> names;
    for (size_t i = 0; i < layers.size(); ++i) {
      if (!choice.selection[i]) names.push_back(layers[i].name);
    }
    return names;
  }

  std::vector<ByteLayer> layers;
  std::vector<double> errors;
  int runs = 0;
};

TEST(Search, OneRunSettlesAModelThatMeetsTheLimit) {
  MadeUpModel model(5e-5);
  EXPECT_THAT(model.kept(model.choose(0.995)), ElementsAre());
  EXPECT_EQ(model.runs, 1);
}

TEST(Search, KeepsOnlyTheLayersAtFault) {
  for (const double fault : {0.004, 0.05, 1.}) {
    MadeUpModel model(5e-5, {{"2.out", fault}, {"9.down", fault}});
    const Choice choice = model.choose(0.995);
    EXPECT_THAT(model.kept(choice), ElementsAre("2.out", "9.down")) << fault;
    EXPECT_NEAR(choice.share, 139 / 144., 1e-9);
    EXPECT_LE(model.runs, 22);
  }
}

TEST(Search, SpendsAnEvenErrorOnTheLayersWithTheMostWork) {
  for (const double estimates_off_by : {1., 0.1, 10.}) {
    MadeUpModel model(2.05e-4);  // 24 layers fit.
    const Choice choice = model.choose(0.995, estimates_off_by);
    EXPECT_GE(choice.accuracy.mean, 0.995);
    EXPECT_NEAR(choice.share, 2 / 3., 1e-9);
  }
}

TEST(Search, EstimatesThatSayNothingStillLeadToAPlan) {
  MadeUpModel model(2.05e-4);
  const Choice choice = model.choose(0.995, 0);
  EXPECT_GE(choice.accuracy.mean, 0.995);
  EXPECT_GE(choice.share, kLeastShare);
}

TEST(Search, NextToNothingIn8BitsIsNoPlan) {
  MadeUpModel model(1e-3);  // Four layers would fit.
  const Choice choice = model.choose(0.995);
  EXPECT_FALSE(choice.accuracy.meets(0.995));
  EXPECT_NEAR(choice.share, kLeastShare + 0.015, 0.015);
}

}  // namespace
}  // namespace fuseline
