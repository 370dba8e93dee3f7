#include "quantize/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/status.h"

namespace fuseline {
namespace {

void add_op(Digest& digest, const Input& op) { digest.add(op.columns); }

void add_op(Digest& digest, const Embed& op) {
  digest.add(op.words, op.positions, op.types, op.norm, op.scale, op.padding_id.value_or(-1));
}

void add_op(Digest& digest, const Resize& op) {
  digest.add(op.width, op.height, op.patch, op.leading_rows);
  for (size_t c = 0; c < op.scale.size(); ++c) digest.add(op.scale[c], op.shift[c]);
}

void add_op(Digest& digest, const Linear& op) {
  for (const LinearWeights& part : op.weights) digest.add(part.matrix, part.bias);
  digest.add(op.activation, op.gated, op.positions, op.norm);
  digest.add(op.rotary.frequencies, op.rotary.query_norm, op.rotary.key_norm);
}

void add_op(Digest& digest, const Norm& op) { digest.add(op.weights, op.inner); }

void add_op(Digest& digest, const Attention& op) {
  digest.add(op.heads, op.key_heads, op.scale, op.causal, op.reach.value_or(-1), op.bias);
}

void add_op(Digest& digest, const Pool& op) { digest.add(op.pooling, op.also, op.skips_prompt); }

// Passes with the other ops are never quantised.
template <typename Other>
void add_op(Digest& /*digest*/, const Other& /*op*/) {
  fail(Code::kUnsupported, "only a pass that embeds or classifies can have a plan of 8-bit layers");
}

void add_pass(Digest& digest, const Pass& pass) {
  const std::vector<bool> optional = pass.optional_steps();
  for (const Step& step : pass.steps()) {
    if (optional[step.out.id]) continue;
    for (const Value& value : step.reads()) digest.add(value);
    std::visit([&](const auto& op) { add_op(digest, op); }, step.op);
  }
}

}  // namespace

void Digest::add_bytes(const void* data, size_t bytes) { state_ = XXH3_64bits_withSeed(data, bytes, state_); }

void Digest::add_one(const Tensor& tensor) {
  add(tensor.type, tensor.rows, tensor.columns);
  add_bytes(tensor.data, tensor.bytes());
  tensor.release_pages();
}

std::string Digest::hex() const { return text("{:016x}", state_); }

std::string fingerprint(const Model& model) {
  Digest digest;
  if (model.text) add_pass(digest, model.text->pass);
  if (model.image) add_pass(digest, model.image->pass);
  return digest.hex();
}

}  // namespace fuseline
