#include "kernels/tuning/race.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/check/stand_in.h"

namespace fuseline::tuning {
namespace {

// Of two equal candidates, one wins 15 of 16 rounds in one duel of 3,900.
constexpr int kRounds = 16;
constexpr int kMostLosses = 1;
constexpr double kClearWin = 0.99;  // The median ratio, of the whole pass's time.
constexpr double kClearLoss = 1.05;

}  // namespace

Race::Race(const Workload& workload, const Track& track, const TunerOptions& options, const Journal& journal)
    : journal_(journal),
      problem_(check::stand_in_to_time(workload.pass, track.least_weights)),
      steering_(std::make_shared<Steering>()) {
  BackendOptions steered = options.backend;
  steered.chooser = steering_;
  backend_ = options.open(steered);
  program_ = backend_->prepare(problem_.pass, workload.precision(backend_->info()),
                               {.tokens = track.most_tokens, .sequences = track.most_tokens / 64 + 32});
}

void Race::load(int tokens) {
  picks_ = check::batch_to_time(problem_, tokens);
  batch_.emplace(problem_, picks_);
}

void Race::run(int first, int last) {
  first_ = first;
  load(last);
  const Course rule = {.length = last};
  steering_->rest_on(journal_.findings.rule());
  journal_.channel.watch({fact::kFailed}, [&] {
    if (!has_usual_bits(run_batch(rule)))
      fail(Code::kInternal, "an input's result changed in a batch of {} tokens, where\n{}", last,
           steering_->describe());
  });

  std::map<std::string, Choice> open;
  for (const Choice& choice : steering_->choices()) {
    const Question& question = choice.question;
    if (question.length == last && !journal_.findings.has_bin(question.problem, last))
      open.try_emplace(question.problem, choice);
  }

  Course best = rule;
  std::map<std::string, double> parts;
  double time = 1;  // Of `best`, over the rule's.
  for (const auto& [problem, choice] : open) {
    const double saved = time * (1 - challenge(choice, best));
    time -= saved;
    if (saved > 0 && parts.empty()) journal_.channel.watch({fact::kFailed}, [&] { parts = shares(rule); });
    // All that the pass saves is put down to this problem's kernels, though some may be their neighbours'.
    const double part = saved > 0 ? std::max(parts[problem], 1.25 * saved) : 1;
    changes_ += saved > 0 ? 1 : 0;
    journal_.record({fact::kBin, problem, text("{}", first), text("{}", last),
                     saved > 0 ? best.forced[problem] : choice.chosen, text("{}", part / (part - saved))});
  }
  if (!open.empty())
    journal_.record({fact::kPass, text("{}", first), text("{}", last), text("{}", 1 / time)});
}

// Gives `best` the winner, and returns its new time over its old.
double Race::challenge(const Choice& choice, Course& best) {
  const std::string& problem = choice.question.problem;
  double time = 1;
  for (const std::string& name : choice.candidates) {
    if (name == choice.chosen || !journal_.findings.passed.contains({problem, name})) continue;
    Course challenger = best;
    challenger.forced[problem] = name;
    journal_.channel.watch({fact::kDropped, problem, name}, [&] {
      if (!has_usual_bits(run_batch(challenger))) {
        journal_.record({fact::kDropped, problem, name,
                         text("it gave other bits than the rest at {} tokens", best.length)});
      } else if (const double ratio = duel(best, challenger); ratio < 1) {
        time *= ratio;
        best = challenger;
      }
    });
  }
  return time;
}

// They take turns to go first, so a drifting clock favours neither.
double Race::heat(int round, const Course& holder, const Course& challenger) {
  const bool holder_first = round % 2 == 0;
  const double one = run_batch(holder_first ? holder : challenger).device_seconds;
  const double other = run_batch(holder_first ? challenger : holder).device_seconds;
  return holder_first ? other / one : one / other;
}

double Race::duel(const Course& holder, const Course& challenger) {
  std::vector<double> ratios;
  for (int round = 0, losses = 0; round < kRounds; ++round) {
    const double ratio = ratios.emplace_back(heat(round, holder, challenger));
    losses += ratio >= 1 ? 1 : 0;
    if (losses > kMostLosses || (round == 0 && ratio > kClearLoss)) return 1;
  }
  std::ranges::sort(ratios);
  if (ratios[kRounds / 2] > kClearWin) return 1;

  // The bin's shortest batch runs the same graph with some tiles idle, and must not pay for the win.
  load(first_);
  run_batch(holder);  // A picture of a new size runs once without a graph.
  int wins = 0;
  for (int round = 0; round < kRounds / 2; ++round) wins += heat(round, holder, challenger) < 1 ? 1 : 0;
  load(holder.length);
  run_batch(holder);
  return wins > kRounds / 4 ? ratios[kRounds / 2] : 1;
}

std::map<std::string, double> Race::shares(const Course& course) {
  run_batch(course, /*timed=*/true);  // The first run of a graph is slow.
  const std::vector<KernelTime> kernels = run_batch(course, /*timed=*/true).kernels;
  double all = 0;
  for (const KernelTime& kernel : kernels) all += kernel.seconds;
  std::map<int, std::string> problems;  // By launch.
  for (const Choice& choice : steering_->choices()) {
    if (choice.question.length == course.length) problems[choice.question.launch] = choice.question.problem;
  }
  std::map<std::string, double> parts;
  for (const auto& [launch, problem] : problems) parts[problem] += kernels.at(launch).seconds / all;
  return parts;
}

BatchResult Race::run_batch(const Course& course, bool timed) {
  steering_->steer(course);
  backend_->submit(*program_, batch_.value().view(timed));
  return backend_->wait();
}

// An input gives the same bits in any batch, and with any candidate.
bool Race::has_usual_bits(const BatchResult& result) {
  const Value& output = problem_.pass.outputs().front();
  std::span<const float> rest = result.outputs.front();
  for (const int sample : picks_) {
    const size_t rows = output.rows == Rows::kTokens ? problem_.samples[sample].length : 1;
    // A picture comes alone, and may have changed its size.
    const std::span<const float> own = picks_.size() == 1 ? rest : rest.first(rows * output.columns);
    if (!std::ranges::equal(own, bits_.try_emplace(sample, own.begin(), own.end()).first->second))
      return false;
    rest = rest.subspan(own.size());
  }
  return true;
}

}  // namespace fuseline::tuning
