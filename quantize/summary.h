// What a plan says of itself: all of it but its factors.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/task.h"

namespace fuseline {

// How close the results in 8 bits came to those without, by the cosine of `Measure`.
struct Accuracy {
  double mean = 1;
  double least = 1;
  double standard_error = 0;  // Of the mean.
  int samples = 0;

  // With two standard errors to spare, so that other inputs of the samples' kind should meet it too.
  bool meets(double min_cosine) const { return mean - 2 * standard_error >= min_cosine; }
};

struct PassSummary {
  Modality modality = Modality::kText;
  int layers = 0;                 // In 8 bits.
  double share = 0;               // The sum of their `ByteLayer::share`.
  std::vector<std::string> kept;  // The names of the others.
  Accuracy accuracy;
};

constexpr std::string_view modality_name(Modality modality) {
  return modality == Modality::kText ? "text" : "image";
}

}  // namespace fuseline
