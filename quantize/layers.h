// Which of a pass's products may run in 8 bits, and with what kind of scales.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "kernels/include/pass.h"

namespace fuseline {

// A product that may run in 8 bits. Plans, logs and metrics call it a layer.
struct ByteLayer {
  std::string name;  // Its block, counted from 0, and "qkv", "kv", "out", "up" or "down": "9.down".
  int step = 0;
  double share = 0;  // Of the arithmetic of all the pass's products that have a row a token.
};

// In the pass's order. Never among them: products with a row a sequence, heads and the patch embedding, which
// are small, and those that only an optional output needs, which no sample measures.
std::vector<ByteLayer> byte_layers(const Pass& pass);

// The scales that the kernel which makes this `Linear` step's input can find by itself.
Scales scales_for(const Pass& pass, int step, ByteType type);

// For benchmarks on random weights: puts every layer but those named in `kept` in 8 bits, as if the columns
// of its input were standard normal. Throws kInvalidArgument for a name that no layer has.
void quantize_layers(Pass& pass, ByteType type, std::span<const std::string> kept = {});

}  // namespace fuseline
