// Runs cases on a back end, and compares every element with the reference.
#pragma once

#include <limits>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "kernels/check/cases.h"
#include "kernels/include/backend.h"

namespace fuseline::check {

// A case's right answers and tolerances. Each run of the reference is made once, when it is first needed.
class Answers {
 public:
  Answers(const Case& source, int threads);

  const std::string& name() const { return name_; }
  const Problem& problem() const { return problem_; }

  // The rows of an output that belong to a sample.
  std::span<const float> expected(size_t output, int sample) const;

  // For each output, twice the largest error that a plain implementation in `precision` makes on any sample.
  // A rounding before an 8-bit product can flip a byte, and the worst flips are too rare for a few samples to
  // show. So the plain implementation flips the worst byte of each row that it has computed.
  const std::vector<double>& tolerances(DType precision);

 private:
  std::vector<std::vector<float>> run_reference(DType precision, bool flips_bytes) const;

  std::string name_;
  Problem problem_;
  int threads_;
  std::vector<int> offsets_;  // Each sample's first token.
  std::vector<std::vector<float>> outputs_;
  std::map<DType, std::vector<double>> tolerances_;
};

struct CheckOptions {
  DType precision = DType::kF32;
  int most_tokens = std::numeric_limits<int>::max();  // Larger batches of several sequences are left out.
};

struct Verdict {
  std::string skipped;  // Why nothing ran: the back end refused an optional case.
  std::string failure;  // Empty if all is well. Else the first few batches that went wrong, and where.
  int batches = 0;      // How many were compared.
  double worst = 0;     // The largest error, as a share of its tolerance.
};

// Prepares every case on `backend`, with more capacity than its largest batch needs. Then runs their batches
// in turns, with as many in flight as the device takes, and some of them timed. A pass with optional outputs
// runs each batch with and without them. Open the back end as
// `guarded`. Throws what the back end throws, with the case and the batch added to the message.
Verdict run_cases(Backend& backend, std::span<Answers> cases, const CheckOptions& options);

}  // namespace fuseline::check
