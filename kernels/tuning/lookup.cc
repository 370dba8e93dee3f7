#include "kernels/tuning/lookup.h"

#include <algorithm>

#include "base/status.h"

namespace fuseline::tuning {

size_t cheapest(std::span<const Candidate> candidates) {
  return std::ranges::min_element(candidates, {}, &Candidate::cost) - candidates.begin();
}

const Chooser& built_in_chooser() {
  static const Lookup lookup(built_in_database());
  return lookup;
}

size_t Lookup::choose(const Question& question, std::span<const Candidate> candidates) const {
  const Entry* entry = database_.find(question.architecture, question.problem);
  if (const Bin* bin = entry != nullptr ? entry->find(question.length) : nullptr) {
    const auto named = std::ranges::find(candidates, bin->candidate, &Candidate::name);
    if (named == candidates.end() || !named->applies()) {
      warn_once(text("a tuning entry is stale, and passed over: {} has no candidate {}; run fuseline tune",
                     question.problem, bin->candidate));
    } else if (allows(question, *named)) {
      return named - candidates.begin();
    }
  }

  if (const Bin* bin = database_.find_default(question.architecture, question.problem, question.length)) {
    const auto named = std::ranges::find(candidates, bin->candidate, &Candidate::name);
    if (named != candidates.end() && named->applies() && allows(question, *named))
      return named - candidates.begin();
  }

  std::vector<Candidate> left(candidates.begin(), candidates.end());
  for (Candidate& candidate : left) {
    if (!allows(question, candidate)) candidate.cost = Candidate::kNotApplicable;
  }
  const size_t best = cheapest(left);
  if (!left[best].applies()) {
    fail(Code::kUnsupported,
         "fuseline tune found every kernel for {} faulty on this device; use --device cpu, and report what "
         "fuseline check prints",
         question.problem);
  }
  return best;
}

bool Lookup::allows(const Question& question, const Candidate& candidate) const {
  const Entry* entry = database_.find(question.architecture, question.problem);
  return entry == nullptr || !entry->dropped.contains(candidate.name);
}

void Lookup::warn_once(const std::string& message) const {
  const std::lock_guard lock(mutex_);
  if (warnings_.insert(message).second) warn_(message);
}

}  // namespace fuseline::tuning
