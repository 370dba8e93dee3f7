// Calls of KServe's ModelInfer, shaped by what the model's metadata says that it takes.
#include <algorithm>
#include <array>

#include "bench/serve_workload.h"
#include "inference/kserve.pb.h"

namespace fuseline::driver {
namespace {

using Metadata = inference::ModelMetadataResponse;
using TensorSpec = Metadata::TensorMetadata;

const TensorSpec* input_named(const Metadata& model, std::string_view name) {
  const auto found = std::ranges::find(
      model.inputs(), name, [](const TensorSpec& input) -> std::string_view { return input.name(); });
  return found != model.inputs().end() ? &*found : nullptr;
}

// The BYTES input of that name, or of any name if it is the model's only input.
const TensorSpec* bytes_input(const Metadata& model, std::string_view name) {
  const TensorSpec* input = model.inputs_size() == 1 ? &model.inputs(0) : input_named(model, name);
  return input != nullptr && input->datatype() == "BYTES" ? input : nullptr;
}

void append_little_endian(uint64_t value, int bytes, std::string& raw) {
  for (int i = 0; i < bytes; ++i) raw += static_cast<char>(value >> (8 * i));
}

// Returns where its contents go. `columns` counts only if it has two dimensions.
std::string& add_tensor(const TensorSpec& spec, int64_t rows, int64_t columns,
                        inference::ModelInferRequest& request) {
  auto& tensor = *request.add_inputs();
  tensor.set_name(spec.name());
  tensor.set_datatype(spec.datatype());
  tensor.add_shape(rows);
  if (spec.shape_size() > 1) tensor.add_shape(columns);
  return *request.add_raw_input_contents();
}

void add_bytes(const TensorSpec& spec, Inputs inputs, inference::ModelInferRequest& request) {
  std::string& raw = add_tensor(spec, std::ssize(inputs), 1, request);
  for (const Sample* sample : inputs) {
    append_little_endian(sample->bytes.size(), 4, raw);
    raw += sample->bytes;
  }
}

// Rows are filled with zeros to the longest of the call, or to the model's length if that is fixed.
void add_ids(const Metadata& model, Inputs inputs, inference::ModelInferRequest& request) {
  int64_t longest = 0;
  for (const Sample* sample : inputs) longest = std::max(longest, sample->tokens);
  for (const std::string_view name : {"input_ids", "attention_mask", "token_type_ids"}) {
    const TensorSpec* spec = input_named(model, name);
    if (spec == nullptr) continue;
    const int64_t columns = std::max(longest, spec->shape_size() > 1 ? spec->shape(1) : 0);
    std::string& raw = add_tensor(*spec, std::ssize(inputs), columns, request);
    for (const Sample* sample : inputs) {
      for (int64_t i = 0; i < columns; ++i) {
        const bool filled = i >= sample->tokens || name == "token_type_ids";
        append_little_endian(filled                ? 0
                             : name == "input_ids" ? sample->ids[i]
                                                   : 1,
                             spec->datatype().ends_with("32") ? 4 : 8, raw);
      }
    }
  }
}

}  // namespace

Workload kserve_workload(const ServeBenchOptions& options, Client& server) {
  if (options.model.empty()) fail(Code::kInvalidArgument, "--protocol kserve needs --model NAME");
  inference::ModelMetadataRequest question;
  question.set_name(options.model);
  const auto model = server.ask<Metadata>("/inference.GRPCInferenceService/ModelMetadata", question);

  const bool images = !options.images.empty();
  const TensorSpec* bytes = bytes_input(model, images ? "image" : "text");
  if (bytes == nullptr && (images || input_named(model, "input_ids") == nullptr)) {
    std::string names;
    for (const TensorSpec& input : model.inputs()) names += text(" {} ({})", input.name(), input.datatype());
    fail(Code::kUnsupported, "{} must take one BYTES input, or {}, but its inputs are{}", options.model,
         images ? "one named image" : "one named text, or input_ids", names);
  }
  if (bytes == nullptr && options.tokenizer.empty()) {
    fail(Code::kInvalidArgument, "{} takes token ids; give --tokenizer MODEL to make them", options.model);
  }

  const auto encode = [&](Inputs inputs) {
    inference::ModelInferRequest request;
    request.set_model_name(options.model);
    bytes != nullptr ? add_bytes(*bytes, inputs, request) : add_ids(model, inputs, request);
    return std::vector{request.SerializeAsString()};
  };
  return pack(
      options, images ? image_samples(options, 0) : text_samples(options, local_splitter(options)),
      {.model = options.model, .method = "/inference.GRPCInferenceService/ModelInfer", .encode = encode});
}

}  // namespace fuseline::driver
