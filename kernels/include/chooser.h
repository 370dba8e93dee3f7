// Which of a kernel family's compiled variants runs a problem.
//
// A family describes the problem, and lists its candidates with their costs by its own rule. All candidates
// of a family give the same bits, so a choice changes only the speed.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <string>
#include <string_view>

namespace fuseline::tuning {

// Raise it when a change to the kernels outdates their timings. Tuning files of other revisions are then
// stale.
constexpr int kKernelRevision = 1;

struct Question {
  // The op, then as KEY=VALUE all that changes the code or the weights' shape: "gemm in=16 n=768 k=768".
  // Equal problems have equal candidates.
  std::string problem;
  int length = 0;  // What varies from batch to batch, such as the rows.

  // The back end adds these.
  std::string_view architecture;  // `DeviceInfo::architecture`
  int launch = 0;                 // The kernel's place in `BatchResult::kernels`.
};

struct Candidate {
  static constexpr double kNotApplicable = std::numeric_limits<double>::infinity();

  std::string name;  // One word, such as "128x192". Tuning files hold it, so it must not change.
  double cost = 0;   // In any unit that the family's candidates share.

  bool applies() const { return cost < kNotApplicable; }
};

// A back end asks when it first runs a program at some size, and keeps the answers. Back ends on several
// threads may share a chooser.
class Chooser {
 public:
  virtual ~Chooser() = default;

  // An index into `candidates`, of which one at least applies.
  virtual size_t choose(const Question& question, std::span<const Candidate> candidates) const = 0;

  // False for a candidate that is known to be faulty, which `choose` never gives.
  virtual bool allows(const Question& /*question*/, const Candidate& /*candidate*/) const { return true; }

  // For a chooser that changes its answers between batches: a number for each set of them.
  virtual int variant() const { return 0; }
};

// The cost rule's choice: the first of the cheapest.
size_t cheapest(std::span<const Candidate> candidates);

// The entries that are built into the program, and the cost rule for the rest.
const Chooser& built_in_chooser();

}  // namespace fuseline::tuning
