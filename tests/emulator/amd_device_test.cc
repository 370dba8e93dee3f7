// How AMD GPUs are found, described and refused.
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "kernels/hip/families.h"
#include "kernels/tuning/lookup.h"
#include "tests/kernels/fixtures.h"

namespace fuseline {
namespace {

DeviceInfo described_as(const std::string& targets, int index = 0) {
  setenv("FUSELINE_EMULATED_TARGET", targets.c_str(), 1);
  const std::shared_ptr<void> restore(nullptr, [](void*) { unsetenv("FUSELINE_EMULATED_TARGET"); });
  return open_backend({DeviceKind::kHip, index})->info();
}

TEST(AmdDeviceTest, IsChosenByAnyOfItsNames) {
  for (const char* request : {"auto", "hip", "HIP:0", "rocm", "gpu", "gpu:0"})
    EXPECT_EQ(choose_devices(request).devices.at(0).kind, DeviceKind::kHip) << request;
  EXPECT_EQ(choose_devices("hip:0,hip:0").devices.size(), 2);
  expect_error(Code::kUnavailable, "there is no hip:1", [] { choose_devices("hip:0,1"); });
  expect_error(Code::kInvalidArgument, "not \"hip:0,cuda:0\"", [] { choose_devices("hip:0,cuda:0"); });
  expect_error(Code::kInvalidArgument, "not \"hippo\"", [] { choose_devices("hippo"); });
}

TEST(AmdDeviceTest, IsUntriedAndHasNoBytes) {
  const auto backend = open_backend(kHip);
  EXPECT_EQ(backend->info().id, "hip:0");
  EXPECT_TRUE(backend->info().untried);
  const Pass pass = case_named("small_bytes_int8_all_bert").problem().pass;
  expect_error(Code::kUnsupported, "int8", [&] { backend->prepare(pass, DType::kF16, {16, 1}); });
}

TEST(AmdDeviceTest, RefusesGpusWithoutKernels) {
  expect_error(Code::kUnsupported, "is a gfx1030, for which there are no kernels",
               [] { described_as("gfx1030"); });
  expect_error(Code::kUnsupported, "is a gfx942, but this build has kernels only for gfx",
               [] { described_as("gfx942:sramecc+:xnack-"); });
}

TEST(AmdDeviceTest, AGpuWithoutKernelsStandsInTheWayOfLaterOnesAlone) {
  const std::string architecture = open_backend(kHip)->info().architecture;
  const std::string good = architecture.substr(0, architecture.find(' '));
  EXPECT_EQ(described_as(good + " gfx1036").id, "hip:0");
  expect_error(Code::kUnsupported,
               "is a gfx1036, for which there are no kernels; leave it out of HIP_VISIBLE_DEVICES",
               [&] { described_as("gfx1036 " + good, 1); });
}

TEST(AmdDeviceTest, ARelativeNamesItsFamily) {
  if (!open_backend(kHip)->info().architecture.starts_with("gfx1100")) GTEST_SKIP() << "it has no relative";
  EXPECT_EQ(described_as("gfx1101").architecture, "gfx1101 family=gfx1100 multiprocessors=2");
}

std::string chosen(const tuning::Database& database, const std::string& architecture, int rows,
                   double cost_of_128 = 2) {
  const std::vector<tuning::Candidate> candidates = {
      {"32x256", 1}, {"32x64", 2}, {"64x128", 2}, {"128x128", cost_of_128}};
  const tuning::Question question = {.problem = "gemm n=768", .length = rows, .architecture = architecture};
  const tuning::Lookup lookup(database, [](std::string_view warning) { ADD_FAILURE() << warning; });
  return candidates[lookup.choose(question, candidates)].name;
}

TEST(AmdDefaultsTest, EveryTargetHasThem) {
  for (const AmdTarget& target : kAmdTargets) {
    const std::string architecture = text("{} family={} multiprocessors=60", target.name, target.family);
    EXPECT_EQ(chosen(tuning::built_in_database(), architecture, 1), "32x64") << architecture;
    EXPECT_EQ(chosen(tuning::built_in_database(), architecture, 30000), "128x128") << architecture;
  }
}

TEST(AmdDefaultsTest, GiveWayToWhatIsKnown) {
  const std::string architecture = "gfx1102 family=gfx1100 multiprocessors=16";
  tuning::Database database = tuning::built_in_database();
  EXPECT_EQ(chosen(database, architecture, 30000, tuning::Candidate::kNotApplicable), "32x256");
  tuning::Entry& tuned = database.sections[architecture]["gemm n=768"];
  tuned.set({1, 8, "64x128"});
  EXPECT_EQ(chosen(database, architecture, 8), "64x128");
  EXPECT_EQ(chosen(database, architecture, 9), "32x64");
  tuned.drop("32x64");
  EXPECT_EQ(chosen(database, architecture, 9), "32x256");
}

TEST(AmdDriverTest, OnlyAGpuWithKernelsCounts) {
  const auto root = std::filesystem::path(testing::TempDir()) / text("amd_driver_{}", getpid());
  const auto write = [&](const std::string& name, const std::string& content) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << content;
  };
  const auto add_node = [&](int version) {
    write(text("sys/class/kfd/kfd/topology/nodes/{}/properties", version),
          text("unique_id 18446744073709551615\ngfx_target_version {}\nvendor_id 4098\n", version));
  };
  write("dev/kfd", "");
  EXPECT_FALSE(has_amd_gpu(root));
  add_node(0);       // A processor,
  add_node(100306);  // and the GPU in it.
  EXPECT_FALSE(has_amd_gpu(root));
  add_node(90010);
  EXPECT_TRUE(has_amd_gpu(root));
  std::filesystem::remove(root / "dev/kfd");  // A container that was not given it.
  EXPECT_FALSE(has_amd_gpu(root));
  std::filesystem::remove_all(root);
}

}  // namespace
}  // namespace fuseline
