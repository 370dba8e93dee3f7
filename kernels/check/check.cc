#include "kernels/check/check.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <optional>
#include <ranges>

#include "base/status.h"

namespace fuseline::check {

struct Exam::Trial {
  Answers* answers = nullptr;
  Program* program = nullptr;
  Rehearsal* rehearsal = nullptr;  // In place of `program`, for generation.
  const Picks* picks = nullptr;
  size_t turn = 0;  // Its place among its own case's batches.
  bool timed = false;
  bool optional_outputs = false;
  std::optional<size_t> last_hash;   // Of its outputs' bits.
  std::optional<size_t> right_hash;  // That of the first run in which all was well.
};

namespace {

using Trial = Exam::Trial;

constexpr int kElementsShown = 6;
constexpr int kFailuresShown = 4;
constexpr int kMostTokensForEveryCandidate = 4300;

size_t hash_of(const BatchResult& result) {
  size_t hash = 0;
  for (const std::span<const float> output : result.outputs) {
    const std::string_view bytes(reinterpret_cast<const char*>(output.data()), output.size_bytes());
    hash = 31 * hash + std::hash<std::string_view>()(bytes);
  }
  return hash;
}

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
  explicit Judge(const CheckOptions& options)
      : precision_(options.precision), same_bits_(options.same_bits) {}

  std::string describe(const Trial& trial) const {
    const Capacity size = room_for(trial.answers->problem(), *trial.picks);
    return text("{} in {}, {}batch {} ({} tokens in {} sequences{})", trial.answers->name(),
                dtype_name(precision_), trial.timed ? "timed " : "", trial.turn, size.tokens, size.sequences,
                trial.optional_outputs ? ", with optional outputs" : "");
  }

  void judge(Trial& trial, const BatchResult& result) {
    ++verdict_.batches;
    const size_t outputs = trial.answers->problem().pass.outputs().size();
    if (result.outputs.size() != outputs) {
      report(trial, text("{} outputs came, not {}", result.outputs.size(), outputs));
      return;
    }
    check_timings(trial, result);
    check_tokens(trial, result.tokens);
    trial.last_hash = hash_of(result);
    if (trial.last_hash == trial.right_hash) return;
    const int failures = failures_;
    for (size_t output = 0; output < outputs; ++output) compare(trial, output, result.outputs[output]);
    if (same_bits_ && trial.right_hash && failures_ == failures)
      report(trial, "it is within the tolerance, but has other bits than before");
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

  void check_tokens(const Trial& trial, std::span<const int32_t> got) {
    if (trial.rehearsal == nullptr) return;
    for (size_t sequence = 0; sequence < trial.picks->size(); ++sequence) {
      const std::span<const int32_t> expected = trial.answers->expected_tokens((*trial.picks)[sequence]);
      const auto [right, chosen] = std::ranges::mismatch(expected, got);
      if (right != expected.end()) {
        report(trial, text("sequence {} chose token {} at place {}, not {}", sequence, *chosen,
                           right - expected.begin(), *right));
        return;
      }
      got = got.subspan(expected.size());
    }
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
  bool same_bits_;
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

}  // namespace

Exam::Exam(Backend& backend, std::span<Answers> cases, const CheckOptions& options)
    : backend_(backend), options_(options) {
  for (Answers& answers : cases) {
    const size_t first = trials_.size();
    const Capacity capacity = choose_batches(answers, options.most_tokens, trials_);
    const Problem& problem = answers.problem();
    try {
      programs_.push_back(problem.cache ? nullptr
                                        : backend.prepare(problem.pass, options.precision, capacity));
      rehearsals_.push_back(
          problem.cache ? std::make_unique<Rehearsal>(backend, problem, options.precision, capacity.sequences)
                        : nullptr);
    } catch (const Error& error) {
      if (error.code() != Code::kUnsupported || !problem.optional)
        fail(error.code(), "{} in {}: {}", answers.name(), dtype_name(options.precision), error.what());
      skipped_ = error.what();
      return;
    }
    for (Trial& trial : std::span(trials_).subspan(first)) {
      trial.program = programs_.back().get();
      trial.rehearsal = rehearsals_.back().get();
    }
  }
  std::ranges::stable_sort(trials_, {}, &Trial::turn);
}

Exam::~Exam() = default;

Verdict Exam::run(int most_tokens) {
  if (!skipped_.empty()) return {.skipped = skipped_};
  std::deque<Trial*> waiting;
  for (Trial& trial : trials_) {
    trial.last_hash.reset();
    if (room_for(trial.answers->problem(), *trial.picks).tokens <= most_tokens) waiting.push_back(&trial);
  }

  Judge judge(options_);
  std::deque<Trial*> in_flight;
  while (!waiting.empty() || !in_flight.empty()) {
    const bool submitting =
        !waiting.empty() &&
        std::ssize(in_flight) < (waiting.front()->rehearsal != nullptr ? 1 : backend_.info().in_flight);
    std::deque<Trial*>& line = submitting ? waiting : in_flight;
    Trial& trial = *line.front();
    line.pop_front();
    try {
      if (trial.rehearsal != nullptr) {
        judge.judge(trial, trial.rehearsal->play(*trial.picks, trial.timed, trial.optional_outputs).view());
      } else if (submitting) {
        backend_.submit(
            *trial.program,
            OwnedBatch(trial.answers->problem(), *trial.picks).view(trial.timed, trial.optional_outputs));
        in_flight.push_back(&trial);
      } else {
        judge.judge(trial, backend_.wait());
      }
    } catch (const Error& error) {
      drain(backend_, in_flight.size());
      fail(error.code(), "{}: {}{}", judge.describe(trial), error.what(),
           options_.steering != nullptr ? '\n' + options_.steering->describe() : "");
    }
  }

  Verdict verdict = judge.finish();
  if (!verdict.failure.empty() && options_.steering != nullptr)
    verdict.failure += options_.steering->describe();
  for (Trial& trial : trials_) {
    if (verdict.failure.empty() && !trial.right_hash) trial.right_hash = trial.last_hash;
  }
  return verdict;
}

Verdict run_cases(Backend& backend, std::span<Answers> cases, const CheckOptions& options) {
  Exam exam(backend, cases, options);
  if (options.steering == nullptr) return exam.run();
  options.steering->steer({});
  Verdict verdict = exam.run();
  const int draws = options.steering->draws();
  for (int draw = 0; draws > 1 && draw < draws && verdict.failure.empty(); ++draw) {
    options.steering->steer({.draw = draw});
    const Verdict more = exam.run(kMostTokensForEveryCandidate);
    verdict = {.failure = more.failure,
               .batches = verdict.batches + more.batches,
               .worst = std::max(verdict.worst, more.worst)};
  }
  return verdict;
}

}  // namespace fuseline::check
