// The inputs that a model's 8-bit plan is made from, prepared as those of a call would be.
#pragma once

#include "engine/loaded_model.h"
#include "quantize/own_samples.h"
#include "quantize/planner.h"

namespace fuseline {

struct GatheredSamples {
  Samples samples;
  int own = 0;  // How many of them are the user's.
};

// Half of those in `files` give statistics and half are for checks, as far as each has room. Built-in samples
// fill what room the statistics have left, and bring the checks up to a number that has a meaningful mean.
// Throws for a text file that cannot be read, and passes over such an image with a warning.
GatheredSamples gather_samples(const LoadedModel& model, Modality modality, const SampleFiles& files,
                               const ImageLimits& limits, const Warn& warn);

}  // namespace fuseline
