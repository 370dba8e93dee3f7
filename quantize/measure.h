// One number for how close a result in 8 bits is to the same without, whatever the model gives.
#pragma once

#include <span>
#include <vector>

#include "models/model.h"
#include "quantize/summary.h"

namespace fuseline {

// For each sample, its rows of a pass's main output.
using Results = std::vector<std::vector<float>>;

// For vectors it is their cosine, and for sparse ones that of their weights.
//
// The cosine of one or two logits says nothing, and what all inputs have in common would flatter that of
// many. So a sample gets 1 / sqrt(1 + error^2 / spread^2): the cosine that vectors of length `spread` have
// with that error. `error` is the root mean square of its logits' errors, and `spread` that of each logit's
// distance from its mean over the samples. A shift that a softmax cannot see counts in neither.
class Measure {
 public:
  struct Kind {
    Output output = Output::kVector;
    int width = 0;
    Scoring scoring = Scoring::kRaw;
    int sparse_logarithms = 1;
  };

  Measure(const Kind& kind, Results exact);

  // `results` are those of the first samples. One that is not finite has a cosine of 0.
  Accuracy operator()(Results results) const;

 private:
  bool compares_logits() const {
    return kind_.output == Output::kLogits || kind_.output == Output::kTokenLogits;
  }
  void make_comparable(std::vector<float>& result) const;
  double logit_variance() const;
  double cosine(std::span<const float> result, std::span<const float> exact) const;

  Kind kind_;
  Results exact_;
  double spread_squared_ = 0;
};

}  // namespace fuseline
