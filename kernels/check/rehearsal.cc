#include "kernels/check/rehearsal.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/status.h"

namespace fuseline::check {

BatchResult Transcript::view() const {
  BatchResult result = totals;
  result.outputs.assign(outputs.begin(), outputs.end());
  return result;
}

class Rehearsal::Play {
 public:
  Play(Rehearsal& owner, const Picks& picks, bool timed, bool optional_outputs)
      : owner_(owner), problem_(owner.problem_), timed_(timed), optional_outputs_(optional_outputs) {
    const int slots = owner.cache_->shape().slots;
    int rows = 0;
    for (const int pick : picks) {
      const int first_round = static_cast<int>(members_.size()) % 3;
      owner.next_slot_ = (owner.next_slot_ + slots - 1) % slots;
      members_.push_back({pick, owner.next_slot_, first_round, rows});
      rows += problem_.samples[pick].length;
      rounds_ = std::max(rounds_, first_round + problem_.samples[pick].length);
    }
    for (size_t i = 0; const Value& value : problem_.pass.outputs()) {
      const bool wanted = !problem_.pass.is_optional(i++) || optional_outputs;
      transcript_.outputs.emplace_back(wanted ? static_cast<size_t>(rows) * value.columns : 0);
    }
    if (problem_.chooses()) transcript_.totals.tokens.resize(rows);
  }

  ~Play() { drain(owner_.backend_, in_flight_.size()); }
  Play(const Play&) = delete;
  Play& operator=(const Play&) = delete;

  Transcript run() {
    constexpr int kRepeatedRound = 2;
    for (int round = 0; round < rounds_; ++round) {
      if (owner_.encode_) store_sources(round);
      step(round);
      if (round == kRepeatedRound) step(round);
    }
    while (!in_flight_.empty()) take_result();
    return std::move(transcript_);
  }

 private:
  struct Member {
    int pick, slot, first_round;
    int first_row;  // In the transcript.
  };

  void store_sources(int round) {
    std::vector<Seat> sources;
    for (const Member& member : members_) {
      if (member.first_round == round) sources.push_back({.pick = member.pick, .slot = member.slot});
    }
    if (!sources.empty()) submit(*owner_.encode_, OwnedBatch(*problem_.source, sources), {});
  }

  void step(int round) {
    std::vector<Seat> steps;
    std::vector<int> rows;
    for (size_t i = 0; i < members_.size(); ++i) {
      const Member& member = members_[(i + round) % members_.size()];
      const int place = round - member.first_round;
      if (place < 0 || place >= problem_.samples[member.pick].length) continue;
      steps.push_back({.pick = member.pick, .slot = member.slot, .place = place});
      rows.push_back(member.first_row + place);
    }
    if (!steps.empty()) submit(*owner_.step_, OwnedBatch(problem_, steps), std::move(rows));
  }

  void submit(Program& program, const OwnedBatch& batch, std::vector<int> rows) {
    if (std::ssize(in_flight_) >= owner_.backend_.info().in_flight) take_result();
    owner_.backend_.submit(program, batch.view(timed_, optional_outputs_));
    in_flight_.push_back(std::move(rows));
  }

  void take_result() {
    const std::vector<int> rows = std::move(in_flight_.front());
    in_flight_.pop_front();
    const BatchResult result = owner_.backend_.wait();
    BatchResult& totals = transcript_.totals;
    totals.device_seconds += result.device_seconds;
    totals.kernels.insert(totals.kernels.end(), result.kernels.begin(), result.kernels.end());
    if (rows.empty()) return;
    if (result.outputs.size() != transcript_.outputs.size())
      fail(Code::kInternal, "a step gave {} outputs, not {}", result.outputs.size(),
           transcript_.outputs.size());
    for (size_t i = 0; i < result.outputs.size(); ++i)
      scatter(result.outputs[i], rows, problem_.pass.outputs()[i].columns, transcript_.outputs[i]);
    scatter<int32_t>(result.tokens, rows, 1, totals.tokens);
  }

  // `to` is empty if nothing should come.
  template <typename Element>
  static void scatter(std::span<const Element> from, const std::vector<int>& rows, size_t columns,
                      std::vector<Element>& to) {
    const size_t size = to.empty() ? 0 : rows.size() * columns;
    if (from.size() != size)
      fail(Code::kInternal, "a step gave {} tokens or elements of an output, not {}", from.size(), size);
    for (size_t i = 0; i < size / columns; ++i)
      std::copy_n(&from[i * columns], columns, &to[rows[i] * columns]);
  }

  Rehearsal& owner_;
  const Problem& problem_;
  bool timed_;
  bool optional_outputs_;
  std::vector<Member> members_;
  int rounds_ = 0;
  std::deque<std::vector<int>> in_flight_;  // Each batch's rows in the transcript; sources have none.
  Transcript transcript_;
};

Rehearsal::Rehearsal(Backend& backend, const Problem& problem, DType precision, int slots)
    : backend_(backend), problem_(problem) {
  CacheShape shape = problem.cache.value();
  shape.slots = slots;
  shape.source_tokens = problem.source ? problem.source->longest() : 1;
  shape.new_tokens = problem.longest();
  cache_ = backend.reserve_cache(shape, precision);
  // A third of the sequences join at a time.
  const Capacity sources{
      .tokens = (slots / 3 + 1) * shape.source_tokens, .sequences = slots, .cache = cache_.get()};
  if (problem.source) encode_ = backend.prepare(problem.source->pass, precision, sources);
  step_ =
      backend.prepare(problem.pass, precision, {.tokens = slots, .sequences = slots, .cache = cache_.get()});
}

Transcript Rehearsal::play(const Picks& picks, bool timed, bool optional_outputs) {
  return Play(*this, picks, timed, optional_outputs).run();
}

void drain(Backend& backend, size_t in_flight) {
  for (; in_flight > 0; --in_flight) {
    try {
      backend.wait();
    } catch (const Error&) {
      continue;  // The first error is the one to report.
    }
  }
}

}  // namespace fuseline::check
