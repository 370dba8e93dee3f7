// `fuseline check` finds a fault in any candidate, and outlives any fault.
#include "kernels/check/table_run.h"

#include <map>

#include "tests/kernels/choosy_backend.h"
#include "tests/kernels/fixtures.h"

namespace fuseline::check {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class TableRunTest : public testing::Test {
 protected:
  // The case "n8" has a product with 8 outputs, and so on.
  void run(const std::map<int, Planted>& faults, int threads,
           std::chrono::seconds limit = std::chrono::minutes(1)) {
    std::vector<Case> cases = {case_named("small_bytes_fp8_calibrated_linear_64_to_192")};
    for (const auto& [outputs, fault] : faults) {
      cases.push_back({text("n{}", outputs), [outputs](Draft& d) {
                         add_short_sequences(d);
                         d.pass.output(
                             d.pass.linear({.in = d.input(16), .weights = {d.weights(outputs, 16)}}));
                         add_row_counts(d, Reach::kSmall);
                       }});
    }
    ChoosyGpu gpu;
    gpu.fault = [&](const PlannedLaunch& launch) {
      return launch.candidate == "c" ? faults.at(std::stoi(launch.problem.substr(10))) : Planted::kNothing;
    };
    const auto keep = [&](const CaseReport& report) {
      EXPECT_TRUE(reports_.emplace(report.name, report).second);
    };
    run_table(cases,
              {.open = gpu.opener(), .options = {.threads = threads}, .limit = limit, .on_case = keep});
    ASSERT_EQ(reports_.size(), cases.size());
  }

  std::string failure(const std::string& name) {
    const CaseReport& report = reports_.at(name);
    return report.outcome == CaseReport::Outcome::kFailed ? report.detail : "none";
  }

  std::map<std::string, CaseReport> reports_;
};

TEST_F(TableRunTest, ReportsEachFaultOfACandidateThatTheRuleNeverTakes) {
  using enum Planted;
  run({{8, kNothing}, {16, kWrongNumber}, {24, kCrash}, {32, kOtherBits}, {40, kDeviceError}, {48, kNothing}},
      3);
  EXPECT_THAT(failure("n16"), AllOf(HasSubstr("1 bad elements"), HasSubstr("product n=16 k=16 ran as c")));
  EXPECT_THAT(failure("n24"), HasSubstr("it crashed"));
  EXPECT_THAT(failure("n32"), HasSubstr("other bits"));
  EXPECT_THAT(failure("n40"), AllOf(HasSubstr("illegal memory access"), HasSubstr("ran as c")));
  for (const char* name : {"n8", "n48"}) {
    EXPECT_EQ(reports_[name].outcome, CaseReport::Outcome::kPassed);
    EXPECT_EQ(reports_[name].batches, 5 * 4);  // With the rule's choice, and with each candidate.
  }
  EXPECT_EQ(reports_["small_bytes_fp8_calibrated_linear_64_to_192"].detail, "the device has no fp8");
}

TEST_F(TableRunTest, ReportsAHangAndCarriesOn) {
  run({{8, Planted::kHang}, {16, Planted::kNothing}}, 1, std::chrono::seconds(3));
  EXPECT_EQ(failure("n8"), "it hung: no answer in 3 s");
  EXPECT_EQ(failure("n16"), "none");
}

}  // namespace
}  // namespace fuseline::check
