// The parts of CLIP that SigLIP keeps.
#pragma once

#include <string>

#include "models/family.h"

namespace fuseline {

// The layers of a tower, "text_model." or "vision_model.", over `x`.
Encoder clip_tower(Draft& draft, const Shape& shape, const std::string& tower, Value x,
                   const std::string& final_norm);

// The text tower's hidden state at the last token. The two sizes are defaults.
Value clip_last_token(Draft& draft, const Config& config, const Shape& shape, int vocabulary, int positions);

// For a tower that has already pooled and projected.
inline Encoder constant_encoder(Value vector) {
  return [vector](Reads) { return vector; };
}

}  // namespace fuseline
