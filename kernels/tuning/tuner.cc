#include "kernels/tuning/tuner.h"

#include <algorithm>
#include <array>
#include <bit>
#include <future>

#include "base/status.h"
#include "kernels/batch_shape.h"
#include "kernels/check/check.h"
#include "kernels/check/stand_in.h"
#include "kernels/token_bucket.h"
#include "kernels/tuning/race.h"

namespace fuseline::tuning {
namespace {

using Seconds = std::chrono::duration<double>;
using Moment = std::chrono::time_point<std::chrono::steady_clock, Seconds>;

constexpr int kMostDraws = 2 * Course::kPlainDraws;

// A short batch waits for weights, so it needs as many as drive the first layer's out of the L2 cache. In a
// long one the activations do that.
constexpr int kShortBatch = 2048;
constexpr int64_t kWeightsForShortBatches = 80'000'000;
constexpr int64_t kWeightsForLongBatches = 25'000'000;

Moment now() { return std::chrono::steady_clock::now(); }

std::string first_line(const std::string& lines) { return lines.substr(0, lines.find('\n')); }

// Compares every candidate of the workload's problems with the reference, and records which pass. It first
// looks for any set of candidates that passes, since one that is then changed alone bears the blame alone.
// False if there is none.
bool vet(const Workload& workload, const TunerOptions& options, const Journal& journal) {
  const Findings& findings = journal.findings;
  const auto steering = std::make_shared<Steering>(findings.rule());
  BackendOptions guarded = options.backend;
  guarded.guarded = true;
  guarded.chooser = steering;
  const std::unique_ptr<Backend> backend = options.open(guarded);
  const DType precision = workload.precision(backend->info());
  check::Answers answers(check::stand_in_to_check(workload.pass), guarded.threads);
  answers.tolerances(precision);  // Here, since the reference has no time limit.
  check::Exam exam(*backend, {&answers, 1},
                   {.precision = precision, .most_tokens = backend->info().batch.tokens});

  const auto passes = [&](const Course& course, check::Message blame) {
    std::string failure;
    steering->steer(course);
    journal.channel.watch(blame, [&] { failure = exam.run().failure; });
    blame.push_back(first_line(failure));
    if (!failure.empty()) journal.record(blame);
    return failure.empty();
  };
  while (findings.bad_draws < kMostDraws && !passes({.draw = findings.bad_draws}, {fact::kBadDraw})) continue;
  if (findings.bad_draws == kMostDraws) return false;

  Course sound;
  std::set<std::pair<std::string, std::string>> others;
  for (const Choice& choice : steering->choices()) {
    const std::string& problem = choice.question.problem;
    if (sound.forced.emplace(problem, choice.chosen).second)
      journal.record({fact::kPassed, problem, choice.chosen});
    for (const std::string& name : choice.candidates) others.emplace(problem, name);
  }
  for (const auto& [problem, name] : others) {
    if (findings.passed.contains({problem, name})) continue;
    Course course = sound;
    course.forced[problem] = name;
    if (passes(course, {fact::kDropped, problem, name})) journal.record({fact::kPassed, problem, name});
  }
  return true;
}

// In the order to time them: the full batch, the powers of two, and then ever finer steps between those.
std::vector<Bin> bins_up_to(int most_tokens) {
  std::vector<Bin> bins;
  for (int first = 1; first <= most_tokens; first = bins.back().last + 1)
    bins.push_back({first, token_bucket(first, most_tokens)});
  std::ranges::stable_sort(bins, {}, [&](const Bin& bin) {
    return bin.last == most_tokens ? 0 : bin.last >> std::countr_zero(static_cast<unsigned>(bin.last));
  });
  return bins;
}

check::Message tune_workload(const Workload& workload, const DeviceInfo& device, Moment deadline,
                             const TunerOptions& options, const Journal& journal) {
  const Moment start = now();
  if (start >= deadline) return {fact::kDone, "no time is left, so the cost rule will choose"};
  require_byte_types(device, workload.pass);
  const int most_tokens = workload.most_tokens > 0 ? workload.most_tokens : device.batch.tokens;
  // Packing their weights takes as long as the check.
  const auto prepare = [&](Race::Track track) {
    return std::async(std::launch::async,
                      [&, track] { return std::make_unique<Race>(workload, track, options, journal); });
  };
  std::array coming = {prepare({std::min(most_tokens, kShortBatch), kWeightsForShortBatches}),
                       prepare({most_tokens, kWeightsForLongBatches})};
  if (!vet(workload, options, journal))
    return {fact::kFailed, "no choice of kernels passed the check: " + journal.findings.last_fault};
  const std::array races = {coming[0].get(), coming[1].get()};

  const Moment checked = now();
  const std::vector<Bin> bins = bins_up_to(most_tokens);
  const size_t entries = journal.findings.kernels.size();
  size_t timed = 0;
  for (; timed < bins.size() && (timed == 0 || now() < deadline); ++timed)
    races[bins[timed].last <= kShortBatch ? 0 : 1]->run(bins[timed].first, bins[timed].last);
  return {
      fact::kDone,
      text("checked in {:.1f} s, timed at {} of {} lengths in {:.1f} s; {} of {} new choices beat the rule",
           (checked - start).count(), timed, bins.size(), (now() - checked).count(),
           races[0]->changes() + races[1]->changes(), journal.findings.kernels.size() - entries)};
}

// In the child.
void carry_on(std::span<const Workload> workloads, Moment deadline, const TunerOptions& options,
              const Journal& journal) {
  const DeviceInfo device = options.open(options.backend)->info();
  if (device.architecture.empty())
    fail(Code::kUnsupported, "there is nothing to tune on {}: only a GPU has kernels to choose among",
         device.id);
  if (journal.findings.architecture.empty())
    journal.record({fact::kDevice, device.name, device.architecture, device.software});
  for (const size_t& next = journal.findings.workload; next < workloads.size();) {
    // The first workloads matter most, and the last ones find some of their problems solved.
    double weights = workloads[next].weight;
    for (const Workload& workload : workloads.subspan(next)) weights += workload.weight;
    const Seconds share = (deadline - now()) * (2 * workloads[next].weight / weights);
    try {
      journal.record(tune_workload(workloads[next], device, now() + share, options, journal));
    } catch (const Error& error) {
      if (error.code() != Code::kUnsupported && error.code() != Code::kResourceExhausted) throw;
      journal.record({fact::kDone, text("passed over: {}", error.what())});
    }
  }
}

}  // namespace

Tuned tune(std::span<const Workload> workloads, const TunerOptions& options) {
  const Moment deadline = now() + options.time;
  Findings findings;
  const auto hear = [&](const check::Message& fact) {
    if (fact[0] == fact::kDevice) options.note(text("{} | {} | {}", fact[1], fact[2], fact[3]));
    if (fact[0] == fact::kDropped) options.note(text("dropped {} for {}: {}", fact[2], fact[1], fact[3]));
    if (fact[0] == fact::kDone) options.note(text("{}: {}", workloads[findings.workload].name, fact[1]));
    if (fact[0] == fact::kFailed)
      options.note(text("{} FAILED: {}", workloads[findings.workload].name, fact[1]));
    findings.learn(fact);
  };
  const auto work = [&](check::Channel& channel) {
    carry_on(workloads, deadline, options, {findings, channel});
  };
  while (findings.workload < workloads.size()) {
    check::Mishap mishap = check::run_isolated({work, hear, options.hang});
    for (check::Message& blame : mishap.suspects) {
      blame.push_back(mishap.what);
      hear(blame);
    }
  }
  return std::move(static_cast<Tuned&>(findings));
}

}  // namespace fuseline::tuning
