#include <regex.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <map>

#include "cli/commands.h"
#include "cli/device_work.h"
#include "kernels/check/table_run.h"
#include "server/version.h"

namespace fuseline {
namespace {

std::vector<check::Case> cases_matching(const std::string& pattern) {
  regex_t compiled{};
  if (regcomp(&compiled, pattern.c_str(), REG_EXTENDED | REG_NOSUB) != 0)
    fail(Code::kInvalidArgument, "--only \"{}\" is not a regular expression", pattern);
  std::vector<check::Case> cases = check::all_cases();
  std::erase_if(cases, [&](const check::Case& each) {
    return regexec(&compiled, each.name.c_str(), 0, nullptr, 0) != 0;
  });
  regfree(&compiled);
  if (cases.empty()) {
    fail(Code::kInvalidArgument, "--only \"{}\" matches the name of no case; names are like {}", pattern,
         check::all_cases().front().name);
  }
  return cases;
}

// Prints failures as they come, and the rest as totals.
class CheckReport {
 public:
  explicit CheckReport(size_t cases) : cases_(cases) {}

  void add(const check::CaseReport& report) {
    using enum check::CaseReport::Outcome;
    if (shows_progress_) std::fputs("\r\x1b[K", stderr);
    batches_ += report.batches;
    if (report.outcome == kFailed) {
      ++failed_;
      print_line(text("FAILED {}\n{}", report.name, report.detail));
    } else if (report.outcome == kSkipped) {
      ++skipped_[report.detail];
    } else if (++passed_ == 1 || report.worst > closest_.worst) {
      closest_ = report;
    }
    if (++reported_ < cases_ && shows_progress_)
      std::fputs(text("{} of {} cases", reported_, cases_).c_str(), stderr);
  }

  // Returns the exit status.
  int finish(double seconds) const {
    for (const auto& [why, count] : skipped_) print_line(text("skipped {}: {}", count, why));
    if (passed_ > 0) {
      print_line(text("The largest error that passed is {:.2f} of its tolerance, in {}.", closest_.worst,
                      closest_.name));
    }
    print_line(text("{} passed, {} failed, {} skipped; {} batches in {:.0f} s", passed_, failed_,
                    cases_ - passed_ - failed_, batches_, seconds));
    return failed_ > 0 ? 1 : 0;
  }

 private:
  size_t cases_;
  size_t reported_ = 0;
  size_t passed_ = 0;
  size_t failed_ = 0;
  int batches_ = 0;
  std::map<std::string, int> skipped_;  // By reason.
  check::CaseReport closest_;
  bool shows_progress_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace

int check_device(const Settings& settings) {
  const std::vector<check::Case> cases = cases_matching(settings.bench.only);
  const TimePoint start = Clock::real().now();
  const auto print_heading = [&](const DeviceInfo& device) {
    print_line(text("fuseline      {}\ndevice        {} ({})", version(), device.name, device.id));
    if (!device.architecture.empty())
      print_line(text("architecture  {}\nsoftware      {}", device.architecture, device.software));
    print_line(text("cases         {} of {}\n", cases.size(), check::all_cases().size()));
  };
  CheckReport report(cases.size());
  check::run_table(cases, {.open = only_device(settings),
                           .options = backend_options(settings),
                           .on_device = print_heading,
                           .on_case = [&](const check::CaseReport& one) { report.add(one); }});
  return report.finish(to_seconds(Clock::real().now() - start));
}

}  // namespace fuseline
