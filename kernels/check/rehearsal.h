// Runs a problem of generation: sources are stored, and sequences join and leave between steps.
#pragma once

#include <memory>
#include <vector>

#include "kernels/check/problem.h"
#include "kernels/include/backend.h"

namespace fuseline::check {

// What all steps gave, as if it came from one batch in which each pick has a row and a token a step.
struct Transcript {
  std::vector<std::vector<float>> outputs;
  BatchResult totals;  // It has no outputs.

  BatchResult view() const;
};

class Rehearsal {
 public:
  // Reserves a cache that the longest source and the longest sample fill, and prepares both passes.
  Rehearsal(Backend& backend, const Problem& problem, DType precision, int slots);

  // Call it with nothing in flight. It keeps as many batches in flight as the device takes. A sequence's row
  // changes from step to step, one step is made twice, and slots hold what earlier calls left.
  Transcript play(const Picks& picks, bool timed = false, bool optional_outputs = false);

 private:
  class Play;

  Backend& backend_;
  const Problem& problem_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<Program> encode_;  // Null for a problem with no source.
  std::unique_ptr<Program> step_;
  int next_slot_ = 0;
};

// Waits for batches, whatever they give. Programs must outlive their batches, even when another has failed.
void drain(Backend& backend, size_t in_flight);

}  // namespace fuseline::check
