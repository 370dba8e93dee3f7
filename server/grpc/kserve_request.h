// The tensors and parameters of a KServe request, in the engine's terms.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/call.h"
#include "inference/kserve.pb.h"

namespace fuseline::rpc {

// A tensor that a model takes or gives.
struct TensorSpec {
  std::string_view name;
  inference::DataType type = inference::TYPE_INVALID;
  std::vector<int64_t> dims;  // Without the batch's dimension; -1 for any size.

  // The type as a tensor spells it: "BYTES", "INT64" or "FP32".
  std::string_view datatype() const;
};

// A call sends one form of input, so where there are several each is optional.
std::vector<TensorSpec> kserve_inputs(const ModelInfo& model);
TensorSpec kserve_output(const ModelInfo& model);

struct KserveCall {
  Request request;  // It has views of the message and of the ids below.
  EmbedOptions embed;
  ClassifyOptions classify;
  std::vector<int32_t> ids;
  std::vector<int32_t> type_ids;
};

// Throws kInvalidArgument, naming the tensor or the parameter, or kUnsupported for one of Triton's
// extensions.
KserveCall read_kserve_call(const inference::ModelInferRequest& message, const ModelInfo& model);

}  // namespace fuseline::rpc
