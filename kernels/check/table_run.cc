#include "kernels/check/table_run.h"

#include <algorithm>
#include <atomic>
#include <set>
#include <thread>
#include <utility>

#include "base/status.h"
#include "kernels/check/check.h"
#include "kernels/check/isolation.h"

namespace fuseline::check {
namespace {

using enum CaseReport::Outcome;

constexpr int kMostAtOnce = 8;  // The largest cases take about 1 GB of the device each.
constexpr int kMostTokensOnACpu = 2500;

CaseReport run_case(const Case& source, const DeviceInfo& device, const TableRun& run, int threads,
                    Channel& channel) {
  if (const auto type = source.lacks(device))
    return {source.name, kSkipped, text("the device has no {}", byte_type_name(*type))};
  CaseReport report{source.name};
  Answers answers(source, threads);
  for (const DType precision : device.precisions) {
    answers.tolerances(precision);  // Here, since the reference has no time limit.
    Verdict verdict;
    channel.watch({source.name}, [&] {
      const auto steering = std::make_shared<tuning::Steering>();
      const auto backend = run.open({.threads = threads,
                                     .guarded = true,
                                     .cuda_kernels = run.options.cuda_kernels,
                                     .chooser = steering});
      CheckOptions options{.precision = precision, .steering = steering.get()};
      if (device.architecture.empty()) options.most_tokens = kMostTokensOnACpu;
      verdict = run_cases(*backend, {&answers, 1}, options);
    });
    if (!verdict.skipped.empty()) return {source.name, kSkipped, verdict.skipped};
    if (!verdict.failure.empty()) report.outcome = kFailed;
    report.detail += verdict.failure;
    report.batches += verdict.batches;
    report.worst = std::max(report.worst, verdict.worst);
  }
  return report;
}

void work_through(const std::vector<const Case*>& cases, int at_once, const TableRun& run, Channel& channel) {
  const DeviceInfo device = run.open(run.options)->info();
  channel.send({"device", device.id, device.name, device.architecture, device.software});
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < cases.size(); i = next++) {
      CaseReport report;
      try {
        report = run_case(*cases[i], device, run, std::max(1, run.options.threads / at_once), channel);
      } catch (...) {
        report = {cases[i]->name, kFailed, current_status().message};
      }
      channel.send({"case", report.name, text("{}", static_cast<int>(report.outcome)), report.detail,
                    text("{}", report.batches), text("{}", report.worst)});
    }
  };
  std::vector<std::jthread> others;
  for (int i = 1; i < at_once; ++i) others.emplace_back(work);
  work();
}

}  // namespace

void run_table(std::span<const Case> cases, const TableRun& run) {
  std::set<std::string> reported;
  bool device_known = false;
  const auto report = [&](const CaseReport& one) {
    reported.insert(one.name);
    run.on_case(one);
  };
  const auto hear = [&](const Message& m) {
    if (m[0] == "case") {
      report(
          {m[1], static_cast<CaseReport::Outcome>(std::stoi(m[2])), m[3], std::stoi(m[4]), std::stod(m[5])});
    } else if (!std::exchange(device_known, true)) {
      run.on_device({.id = m[1], .name = m[2], .architecture = m[3], .software = m[4]});
    }
  };

  // Cases that were on the device together when it failed. They run again one by one, to find the culprit.
  std::set<std::string> suspects;
  while (true) {
    std::erase_if(suspects, [&](const std::string& name) { return reported.contains(name); });
    std::vector<const Case*> left;
    for (const Case& each : cases) {
      if (suspects.empty() ? !reported.contains(each.name) : suspects.contains(each.name))
        left.push_back(&each);
    }
    if (left.empty()) return;
    const int at_once =
        suspects.empty() ? std::min({run.options.threads, kMostAtOnce, static_cast<int>(left.size())}) : 1;
    const Mishap mishap =
        run_isolated({[&](Channel& channel) { work_through(left, at_once, run, channel); }, hear, run.limit});
    for (const Message& label : mishap.suspects) {
      suspects.insert(label[0]);
      if (at_once == 1) report({label[0], kFailed, mishap.what});
    }
  }
}

}  // namespace fuseline::check
