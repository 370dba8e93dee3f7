// On an architecture that we have never run on, a model loads only if its kernels match the reference.
#include <gmock/gmock.h>

#include "engine/engine.h"
#include "tests/kernels/choosy_backend.h"
#include "tests/models/tiny_models.h"

namespace fuseline {
namespace {

class UntriedDeviceTest : public testing::Test {
 protected:
  std::string load(const ModelOptions& options = {}) {
    Engine engine({.device = "reference",
                   .threads = 1,
                   .open = [&](const Device&, const BackendOptions& how) { return gpu_.opener()(how); }});
    const LoadWatcher watcher{.note = [&](std::string_view note) { notes_ += note; }};
    return tiny::outcome([&] { engine.load({.name = "m", .folder = folder_.path()}, options, watcher); });
  }

  void plant_fault(const std::string& op) {
    gpu_.fault = [=](const PlannedLaunch& launch) {
      return launch.problem.starts_with(op) && launch.candidate == "c" ? Planted::kWrongNumber
                                                                       : Planted::kNothing;
    };
  }

  ChoosyGpu gpu_;
  tiny::Folder folder_;
  std::string notes_;
};

TEST_F(UntriedDeviceTest, SoundKernelsServeAndAWrongOneIsRefused) {
  for (const bool images : {false, true}) {
    images ? tiny::write_vit(folder_) : tiny::write_bert(folder_);
    plant_fault("nothing");
    EXPECT_EQ(load(), "ok");
    EXPECT_THAT(std::exchange(notes_, ""), testing::HasSubstr("m: its kernels match the reference"));
    plant_fault("product");
    EXPECT_THAT(load(),
                testing::AllOf(testing::HasSubstr("it is not served"), testing::HasSubstr("bad elements")));
  }
}

TEST_F(UntriedDeviceTest, OnlyTheKernelsThatTheModelNeedsCount) {
  tiny::write_bert(folder_);
  plant_fault("product-int8");
  EXPECT_EQ(load(), "ok");
  EXPECT_THAT(load({.precision = "int8", .quantize = {.min_cosine = 0.5}}),
              testing::HasSubstr("it is not served"));
}

TEST_F(UntriedDeviceTest, ATriedArchitectureIsNotChecked) {
  tiny::write_bert(folder_);
  plant_fault("product");
  gpu_.untried = false;
  EXPECT_EQ(load(), "ok");
  EXPECT_EQ(notes_, "");
}

}  // namespace
}  // namespace fuseline
