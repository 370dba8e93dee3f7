#include "kernels/tuning/findings.h"

#include "kernels/tuning/lookup.h"

namespace fuseline::tuning {

void Findings::learn(const check::Message& fact) {
  const std::string& kind = fact[0];
  if (kind == fact::kDevice) {
    architecture = fact[2];
  } else if (kind == fact::kPassed) {
    passed.emplace(fact[1], fact[2]);
  } else if (kind == fact::kDropped) {
    passed.erase({fact[1], fact[2]});
    database.sections[architecture][fact[1]].drop(fact[2]);
    ++dropped;
  } else if (kind == fact::kBadDraw) {
    last_fault = fact[1];
    ++bad_draws;
  } else if (kind == fact::kBin) {
    kernels.push_back({std::stoi(fact[2]), std::stoi(fact[3]), std::stod(fact[5])});
    database.sections[architecture][fact[1]].set({kernels.back().first, kernels.back().last, fact[4]});
  } else if (kind == fact::kPass) {
    passes.push_back({std::stoi(fact[1]), std::stoi(fact[2]), std::stod(fact[3])});
  } else {
    failed += kind == fact::kFailed ? 1 : 0;
    bad_draws = 0;
    ++workload;
  }
}

bool Findings::has_bin(const std::string& problem, int length) const {
  const Entry* entry = database.find(architecture, problem);
  return entry != nullptr && entry->find(length) != nullptr;
}

std::shared_ptr<const Chooser> Findings::rule() const {
  Database faults;
  for (const auto& [name, section] : database.sections) {
    for (const auto& [problem, entry] : section) faults.sections[name][problem].dropped = entry.dropped;
  }
  return std::make_shared<Lookup>(std::move(faults));
}

}  // namespace fuseline::tuning
