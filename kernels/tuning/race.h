// Times candidates against each other inside a pass. Alone, a kernel's time says little: in a pass it
// overlaps its neighbours, finds its input in the L2 cache, and shares a power limit with them.
#pragma once

#include <map>

#include "kernels/check/problem.h"
#include "kernels/tuning/findings.h"
#include "kernels/tuning/steering.h"

namespace fuseline::tuning {

class Race {
 public:
  struct Track {
    int most_tokens = 0;
    int64_t least_weights = 0;  // The pass is cut to the layers that hold so many.
  };

  Race(const Workload& workload, const Track& track, const TunerOptions& options, const Journal& journal);

  // Records a bin for each of the pass's problems that has none there. The cost rule's choice stays, unless a
  // candidate that passed its check beats it clearly.
  void run(int first, int last);

  int changes() const { return changes_; }  // How many bins went against the rule.

 private:
  void load(int tokens);
  BatchResult run_batch(const Course& course, bool timed = false);
  bool has_usual_bits(const BatchResult& result);
  // The challenger's time over the holder's.
  double heat(int round, const Course& holder, const Course& challenger);
  // The same over many rounds if it wins, and else 1.
  double duel(const Course& holder, const Course& challenger);
  double challenge(const Choice& choice, Course& best);
  // For each problem, its kernels' part of the pass's time.
  std::map<std::string, double> shares(const Course& course);

  Journal journal_;
  check::Problem problem_;
  std::shared_ptr<Steering> steering_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Program> program_;
  int first_ = 0;  // Of the present bin.
  check::Picks picks_;
  std::optional<check::OwnedBatch> batch_;
  std::map<int, std::vector<float>> bits_;  // Each sample's first output, as it first came.
  int changes_ = 0;
};

}  // namespace fuseline::tuning
