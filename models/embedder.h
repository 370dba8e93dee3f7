// From an encoder to one vector a sequence: pooling, and the modules after it.
#pragma once

#include <vector>

#include "models/family.h"

namespace fuseline {

// Gives the draft's pass its outputs: the vector, which each sequence may ask to have normalised, and then
// the optional last hidden state. With no `poolings` the encoder has pooled already, and there is only the
// vector.
void record_embedder(Draft& draft, const Encoder& encoder, const std::vector<Pooling>& poolings);

}  // namespace fuseline
