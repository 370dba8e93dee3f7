#include "kernels/check/check.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <memory>
#include <ranges>

#include "base/status.h"

namespace fuseline::check {
namespace {

constexpr int kElementsShown = 6;
constexpr int kFailuresShown = 4;

struct Trial {
  Answers* answers = nullptr;
  Program* program = nullptr;
  const Picks* picks = nullptr;
  size_t turn = 0;  // Its place among its own case's batches.
  bool timed = false;
  bool optional_outputs = false;
};

// The wrong elements of one output.
struct Faults {
  int64_t count = 0;
  int64_t not_finite = 0;
  int64_t first_row = 0, last_row = 0;
  int64_t first_column = std::numeric_limits<int64_t>::max(), last_column = 0;
  std::string examples;
};

class Judge {
 public:
  explicit Judge(DType precision) : precision_(precision) {}

  std::string describe(const Trial& trial) const {
    const Capacity size = room_for(trial.answers->problem(), *trial.picks);
    return text("{} in {}, {}batch {} ({} tokens in {} sequences{})", trial.answers->name(),
                dtype_name(precision_), trial.timed ? "timed " : "", trial.turn, size.tokens, size.sequences,
                trial.optional_outputs ? ", with optional outputs" : "");
  }

  void judge(const Trial& trial, const BatchResult& result) {
    ++verdict_.batches;
    const size_t outputs = trial.answers->problem().pass.outputs().size();
    if (result.outputs.size() != outputs) {
      report(trial, text("{} outputs came, not {}", result.outputs.size(), outputs));
      return;
    }
    for (size_t output = 0; output < outputs; ++output) compare(trial, output, result.outputs[output]);
    check_timings(trial, result);
  }

  Verdict finish() {
    if (failures_ > kFailuresShown)
      verdict_.failure += text("and {} more failures\n", failures_ - kFailuresShown);
    return verdict_;
  }

 private:
  void report(const Trial& trial, const std::string& what) {
    if (++failures_ <= kFailuresShown) verdict_.failure += text("{}: {}\n", describe(trial), what);
  }

  void compare(const Trial& trial, size_t output, std::span<const float> got) {
    const Answers& answers = *trial.answers;
    const double tolerance = trial.answers->tolerances(precision_)[output];
    const int64_t columns = answers.problem().pass.outputs()[output].columns;
    const bool wanted = trial.optional_outputs || !answers.problem().pass.is_optional(output);
    size_t size = 0;
    for (const int pick : *trial.picks) size += wanted ? answers.expected(output, pick).size() : 0;
    if (got.size() != size) {
      report(trial, text("output {} has {} elements, not {}", output, got.size(), size));
      return;
    }
    if (!wanted) return;

    Faults faults;
    float largest = 0;
    int64_t at = 0;
    for (size_t sequence = 0; sequence < trial.picks->size(); ++sequence) {
      const std::span<const float> expected = answers.expected(output, (*trial.picks)[sequence]);
      for (int64_t i = 0; i < std::ssize(expected); ++i, ++at) {
        const float error = std::fabs(got[at] - expected[i]);
        largest = std::max(largest, error);
        if (error <= tolerance) continue;
        if (faults.count++ == 0) faults.first_row = at / columns;
        faults.not_finite += std::isfinite(got[at]) ? 0 : 1;
        faults.last_row = at / columns;
        faults.first_column = std::min(faults.first_column, at % columns);
        faults.last_column = std::max(faults.last_column, at % columns);
        if (faults.count > kElementsShown) continue;
        faults.examples +=
            text("\n  row {}, column {}: got {}, expected {} (sequence {}, its row {} of {})", at / columns,
                 at % columns, got[at], expected[i], sequence, i / columns, std::ssize(expected) / columns);
      }
    }
    if (largest > 0) verdict_.worst = std::max(verdict_.worst, largest / tolerance);
    if (faults.count == 0) return;
    report(trial,
           text("output {} has {} bad elements of {} ({} not finite) in rows {} to {}, columns {} to {}; the "
                "largest error is {:.3g}, and {:.3g} is allowed{}",
                output, faults.count, size, faults.not_finite, faults.first_row, faults.last_row,
                faults.first_column, faults.last_column, largest, tolerance, faults.examples));
  }

  void check_timings(const Trial& trial, const BatchResult& result) {
    if (!(result.device_seconds > 0))
      report(trial, text("it took {} s on the device", result.device_seconds));
    if (result.kernels.empty() == trial.timed)
      report(trial, text("{} kernels were timed", result.kernels.size()));
    double bytes = 0;
    for (const KernelTime& kernel : result.kernels) {
      bytes += kernel.work.bytes;
      if (kernel.name.empty() || !(kernel.seconds >= 0)) {
        report(trial, text("kernel \"{}\" took {} s", kernel.name, kernel.seconds));
      }
    }
    if (!result.kernels.empty() && !(bytes > 0)) report(trial, "its kernels report no work");
  }

  DType precision_;
  Verdict verdict_;
  int failures_ = 0;
};

// The case's batches within `most_tokens`, and a capacity that leaves dead rows after even the largest.
Capacity choose_batches(Answers& answers, int most_tokens, std::vector<Trial>& trials) {
  const Pass& pass = answers.problem().pass;
  const bool has_optional = std::ranges::any_of(std::views::iota(size_t{0}, pass.outputs().size()),
                                                [&](size_t output) { return pass.is_optional(output); });
  Capacity capacity;
  size_t turn = 0;
  for (const Picks& picks : answers.problem().batches) {
    const Capacity room = room_for(answers.problem(), picks);
    if (room.tokens > most_tokens && room.sequences > 1) continue;
    capacity = {std::max(capacity.tokens, room.tokens + 37), std::max(capacity.sequences, room.sequences + 3),
                std::max(capacity.image_bytes, room.image_bytes > 0 ? room.image_bytes + 1001 : 0)};
    trials.push_back({.answers = &answers, .picks = &picks, .turn = turn++});
    if (has_optional)
      trials.push_back({.answers = &answers, .picks = &picks, .turn = turn++, .optional_outputs = true});
  }
  if (turn == 0)
    fail(Code::kInvalidArgument, "{} has no batch of {} tokens or fewer", answers.name(), most_tokens);
  // A timed batch takes another path on a GPU, so it is an addition to the others.
  Trial timed = trials[trials.size() - turn];
  timed.turn = turn / 2;
  timed.timed = true;
  trials.push_back(timed);
  timed.optional_outputs = true;
  if (has_optional) trials.push_back(timed);
  return capacity;
}

// Programs must outlive their batches, even when another batch has failed.
void drain(Backend& backend, size_t in_flight) {
  for (; in_flight > 0; --in_flight) {
    try {
      backend.wait();
    } catch (const Error&) {
      continue;  // The first error is the one to report.
    }
  }
}

}  // namespace

Verdict run_cases(Backend& backend, std::span<Answers> cases, const CheckOptions& options) {
  std::vector<std::unique_ptr<Program>> programs;
  std::vector<Trial> trials;
  for (Answers& answers : cases) {
    const size_t first = trials.size();
    const Capacity capacity = choose_batches(answers, options.most_tokens, trials);
    try {
      programs.push_back(backend.prepare(answers.problem().pass, options.precision, capacity));
    } catch (const Error& error) {
      if (error.code() == Code::kUnsupported && answers.problem().optional) return {.skipped = error.what()};
      fail(error.code(), "{} in {}: {}", answers.name(), dtype_name(options.precision), error.what());
    }
    for (Trial& trial : std::span(trials).subspan(first)) trial.program = programs.back().get();
  }
  std::ranges::stable_sort(trials, {}, &Trial::turn);

  Judge judge(options.precision);
  std::deque<const Trial*> in_flight;
  for (size_t next = 0; next < trials.size() || !in_flight.empty();) {
    const bool submitting = next < trials.size() && std::ssize(in_flight) < backend.info().in_flight;
    const Trial& trial = submitting ? trials[next++] : *in_flight.front();
    try {
      if (submitting) {
        backend.submit(
            *trial.program,
            OwnedBatch(trial.answers->problem(), *trial.picks).view(trial.timed, trial.optional_outputs));
        in_flight.push_back(&trial);
      } else {
        in_flight.pop_front();
        judge.judge(trial, backend.wait());
      }
    } catch (const Error& error) {
      drain(backend, in_flight.size());
      fail(error.code(), "{}: {}", judge.describe(trial), error.what());
    }
  }
  return judge.finish();
}

}  // namespace fuseline::check
