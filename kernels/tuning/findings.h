// What the tuner knows so far. The child process that finds a fact tells its parent, so when a kernel takes
// the child with it, the next one carries on from there.
#pragma once

#include <set>
#include <utility>

#include "kernels/check/isolation.h"
#include "kernels/tuning/tuner.h"

namespace fuseline::tuning {

// A message's first field, and in the comments its others.
namespace fact {
constexpr const char* kDevice = "device";    // Name, architecture, software.
constexpr const char* kPassed = "passed";    // Problem, candidate.
constexpr const char* kDropped = "dropped";  // Problem, candidate, why.
constexpr const char* kBadDraw = "draw";     // Why. The workload's next draw of candidates failed.
constexpr const char* kBin = "bin";          // Problem, first, last, candidate, the rule's ratio.
constexpr const char* kPass = "pass";        // First, last, the rule's ratio.
constexpr const char* kDone = "done";        // What came of the workload.
constexpr const char* kFailed = "failed";    // Why it was given up.
}  // namespace fact

struct Findings : Tuned {
  std::string architecture;
  std::set<std::pair<std::string, std::string>> passed;  // Problems and candidates.
  size_t workload = 0;                                   // The present one.
  int bad_draws = 0;                                     // Of it.
  std::string last_fault;

  void learn(const check::Message& fact);

  bool has_bin(const std::string& problem, int length) const;
  // The cost rule, without the dropped candidates.
  std::shared_ptr<const Chooser> rule() const;
};

// The child's side.
struct Journal {
  Findings& findings;
  check::Channel& channel;

  void record(const check::Message& fact) const {
    findings.learn(fact);
    channel.send(fact);
  }
};

}  // namespace fuseline::tuning
