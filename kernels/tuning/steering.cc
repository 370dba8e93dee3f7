#include "kernels/tuning/steering.h"

#include <algorithm>
#include <set>

#include "base/status.h"

namespace fuseline::tuning {

void Steering::rest_on(std::shared_ptr<const Chooser> under) {
  under_ = std::move(under);
  logs_.clear();
  steer({});
}

void Steering::steer(const Course& course) {
  present_ = logs_.try_emplace(course, Log{.variant = variants_++}).first;
}

int Steering::draws() const {
  size_t most = 0;
  for (const Choice& choice : choices()) most = std::max(most, choice.candidates.size());
  return static_cast<int>(most);
}

std::string Steering::describe() const {
  std::map<std::string, std::set<std::string>> chosen;
  for (const Choice& choice : choices()) chosen[choice.question.problem].insert(choice.chosen);
  std::string lines;
  for (const auto& [problem, names] : chosen) {
    lines += text("  {} ran as", problem);
    for (const std::string& name : names) lines += ' ' + name;
    lines += '\n';
  }
  return lines;
}

size_t Steering::choose(const Question& question, std::span<const Candidate> candidates) const {
  const Chooser& under = under_ ? *under_ : built_in_chooser();
  Choice choice{question, {}, candidates[under.choose(question, candidates)].name};
  for (const Candidate& candidate : candidates) {
    if (candidate.applies() && under.allows(question, candidate)) choice.candidates.push_back(candidate.name);
  }

  auto& [course, log] = *present_;
  const auto forced = course.forced.find(question.problem);
  if (forced != course.forced.end() && (course.length == 0 || course.length == question.length)) {
    choice.chosen = forced->second;
  } else if (course.draw) {
    const size_t draw = *course.draw < Course::kPlainDraws
                            ? *course.draw
                            : std::hash<std::string>()(text("{} {}", question.problem, *course.draw));
    choice.chosen = choice.candidates[draw % choice.candidates.size()];
  }
  if (std::ranges::count(choice.candidates, choice.chosen) == 0)
    fail(Code::kInternal, "{} has no candidate {} at length {}", question.problem, choice.chosen,
         question.length);
  const size_t index = std::ranges::find(candidates, choice.chosen, &Candidate::name) - candidates.begin();
  log.choices.push_back(std::move(choice));
  return index;
}

}  // namespace fuseline::tuning
