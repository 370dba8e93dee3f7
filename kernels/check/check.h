// Runs cases on a back end, and compares every element with the reference.
#pragma once

#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/batch_shape.h"
#include "kernels/check/cases.h"
#include "kernels/check/rehearsal.h"
#include "kernels/include/backend.h"
#include "kernels/tuning/steering.h"

namespace fuseline::check {

// A case's right answers and tolerances. Each run of the reference is made once, when it is first needed.
class Answers {
 public:
  Answers(const Case& source, int threads);

  const std::string& name() const { return name_; }
  const Problem& problem() const { return problem_; }

  // The rows of an output that belong to a sample.
  std::span<const float> expected(size_t output, int sample) const;
  // One a step, for a pass that chooses.
  std::span<const int32_t> expected_tokens(int sample) const;

  // For each output, twice the largest error that a plain implementation in `precision` makes on any sample.
  // A rounding before an 8-bit product can flip a byte, and the worst flips are too rare for a few samples to
  // show. So the plain implementation flips the worst byte of each row that it has computed.
  const std::vector<double>& tolerances(DType precision);

 private:
  Transcript run_reference(DType precision, bool flips_bytes) const;

  std::string name_;
  Problem problem_;
  int threads_;
  BatchShape shape_;  // Of a batch of all samples.
  Transcript right_;
  std::map<DType, std::vector<double>> tolerances_;
};

struct CheckOptions {
  DType precision = DType::kF32;
  int most_tokens = std::numeric_limits<int>::max();  // Larger batches of several sequences are left out.
  tuning::Steering* steering = nullptr;  // Optional: the back end's chooser, to run every candidate.
  bool same_bits = true;  // A batch must give the bits that it gave in the first run that passed.
};

struct Verdict {
  std::string skipped;  // Why nothing ran: the back end refused an optional case.
  std::string failure;  // Empty if all is well. Else the first few batches that went wrong, and where.
  int batches = 0;      // How many were compared.
  double worst = 0;     // The largest error, as a share of its tolerance.
};

// Cases that are ready to run on a back end, as often as wanted. Open the back end as `guarded`. Both methods
// throw what it throws, with the case and the batch added to the message.
class Exam {
 public:
  // Prepares every case, with more capacity than its largest batch needs.
  Exam(Backend& backend, std::span<Answers> cases, const CheckOptions& options);
  ~Exam();

  // Runs the cases' batches in turns, with as many in flight as the device takes, and some of them timed. A
  // pass with optional outputs runs each batch with and without them. Generation has the device to itself.
  Verdict run(int most_tokens = std::numeric_limits<int>::max());

  struct Trial;

 private:
  Backend& backend_;
  CheckOptions options_;
  std::string skipped_;
  std::vector<std::unique_ptr<Program>> programs_;
  std::vector<std::unique_ptr<Rehearsal>> rehearsals_;
  std::vector<Trial> trials_;
};

// One run with the back end's own choice of kernels. With `steering`, as many more follow as it takes to run
// every candidate, on batches of up to a few thousand tokens. The first that fails is the last.
Verdict run_cases(Backend& backend, std::span<Answers> cases, const CheckOptions& options);

}  // namespace fuseline::check
