#include "server/grpc/kserve_request.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "server/escape.h"
#include "server/grpc/kserve_tensor.h"

namespace fuseline::rpc {
namespace {

using inference::InferParameter;
using inference::ModelInferRequest;
using Parameters = google::protobuf::Map<std::string, InferParameter>;

void refuse_extensions(const Parameters& parameters, std::string_view tensor) {
  for (const char* name : {"shared_memory_region", "classification"}) {
    if (parameters.contains(name)) {
      fail(Code::kUnsupported, "{} has the parameter {}, but this server lacks that extension; leave it out",
           tensor, name);
    }
  }
}

// A request's tensors, which the reader of its form takes one by one.
class Tensors {
 public:
  Tensors(const ModelInferRequest& message, const ModelInfo& model) : model_(model) {
    const std::vector<TensorSpec> specs = kserve_inputs(model);
    for (int i = 0; i < message.inputs_size(); ++i) {
      const std::string& name = message.inputs(i).name();
      if (std::ranges::find(specs, name, &TensorSpec::name) == specs.end()) {
        fail(Code::kInvalidArgument, "{} has no input called \"{}\"; it takes {}", model.name,
             abridged(name, 100), forms());
      }
      refuse_extensions(message.inputs(i).parameters(), name);
      if (!left_.try_emplace(name, message, i).second) {
        fail(Code::kInvalidArgument, "the call has two tensors called {}; join them into one", name);
      }
    }
  }

  // Its first dimension counts the inputs, and is checked before anything is made for each.
  std::optional<InputTensor> take(std::string_view name) {
    auto node = left_.extract(name);
    if (node.empty()) return std::nullopt;
    const InputTensor& tensor = node.mapped();
    if (!tensor.shape().empty() && tensor.shape()[0] > model_.max_queued_inputs) {
      fail(Code::kInvalidArgument,
           "{} has {} inputs, but the queue of {} holds {}; split the call, or raise --max-queued-inputs",
           name, tensor.shape()[0], model_.name, model_.max_queued_inputs);
    }
    return tensor;
  }

  void require_all_taken() const {
    if (left_.empty()) return;
    fail(Code::kInvalidArgument, "{} does not go with the call's other tensors; {} takes {}",
         left_.begin()->first, model_.name, forms());
  }

 private:
  std::string_view forms() const {
    if (model_.serves(Task::kTag)) return "text";
    if (!model_.takes_text) return "image or pixel_values";
    return model_.takes_images
               ? "text, input_ids (and perhaps attention_mask and token_type_ids), image or pixel_values"
               : "text (and perhaps text_pair), or input_ids (and perhaps attention_mask and token_type_ids)";
  }

  const ModelInfo& model_;
  std::map<std::string_view, InputTensor> left_;
};

std::vector<std::string_view> column_of(const InputTensor& tensor) {
  const std::span<const int64_t> shape = tensor.shape();
  tensor.require_shape(shape.size() == 1 || (shape.size() == 2 && shape[1] == 1), "[N] or [N, 1]");
  return tensor.strings();
}

void read_texts(const InputTensor& first, const std::optional<InputTensor>& second, Request& request) {
  const std::vector<std::string_view> texts = column_of(first);
  if (!second) {
    for (const std::string_view one : texts) request.inputs.emplace_back(TextInput{one});
    return;
  }
  const std::vector<std::string_view> partners = column_of(*second);
  second->require_shape(partners.size() == texts.size(), "an element for each text");
  for (size_t i = 0; i < texts.size(); ++i) request.inputs.emplace_back(PairInput{texts[i], partners[i]});
}

// Where a row's tokens begin, and how many they are. Padding never runs.
std::pair<size_t, size_t> unmasked(std::span<const int32_t> mask, int64_t input) {
  const auto begin = std::ranges::find_if(mask, std::identity());
  const auto end = std::find_if(begin, mask.end(), [](int32_t value) { return value != 1; });
  if (const auto stray = std::find_if(end, mask.end(), std::identity()); stray != mask.end()) {
    fail(Code::kInvalidArgument,
         "input {} has {} at position {} of its attention_mask, which must be one run of 1s, with 0s for "
         "padding",
         input, *stray, stray - mask.begin());
  }
  return {begin - mask.begin(), end - begin};
}

void read_tokens(const InputTensor& ids, Tensors& tensors, KserveCall& call) {
  ids.require_shape(ids.shape().size() == 2, "[N, L]");
  const auto companion = [&](std::string_view name) {
    const std::optional<InputTensor> tensor = tensors.take(name);
    if (!tensor) return std::vector<int32_t>();
    tensor->require_shape(std::ranges::equal(tensor->shape(), ids.shape()), "that of input_ids");
    return tensor->integers();
  };
  call.ids = ids.integers();
  call.type_ids = companion("token_type_ids");
  const std::vector<int32_t> mask = companion("attention_mask");

  const size_t length = ids.shape()[1];
  for (int64_t input = 0; input < ids.shape()[0]; ++input) {
    const size_t row = input * length;
    const auto [skipped, count] =
        mask.empty() ? std::pair(size_t{0}, length) : unmasked(std::span(mask).subspan(row, length), input);
    TokenInput tokens{.ids = std::span(call.ids).subspan(row + skipped, count)};
    if (!call.type_ids.empty()) tokens.type_ids = std::span(call.type_ids).subspan(row + skipped, count);
    call.request.inputs.emplace_back(tokens);
  }
}

void read_pixels(const InputTensor& pixels, Request& request) {
  const std::span<const int64_t> shape = pixels.shape();
  pixels.require_shape(shape.size() == 4 && shape[1] == 3, "[N, 3, H, W]");
  const std::span<const float> values = pixels.floats();
  for (int64_t input = 0; input < shape[0]; ++input) {
    const size_t each = values.size() / shape[0];
    request.inputs.emplace_back(
        PixelInput{.values = values.subspan(input * each, each), .width = shape[3], .height = shape[2]});
  }
}

void read_inputs(Tensors tensors, KserveCall& call) {
  if (const auto texts = tensors.take("text")) {
    read_texts(*texts, tensors.take("text_pair"), call.request);
  } else if (const auto ids = tensors.take("input_ids")) {
    read_tokens(*ids, tensors, call);
  } else if (const auto images = tensors.take("image")) {
    for (const std::string_view file : column_of(*images)) call.request.inputs.emplace_back(ImageInput{file});
  } else if (const auto pixels = tensors.take("pixel_values")) {
    read_pixels(*pixels, call.request);
  }
  tensors.require_all_taken();
}

bool flag_of(std::string_view name, const InferParameter& value) {
  if (!value.has_bool_param()) fail(Code::kInvalidArgument, "the parameter {} must be a bool_param", name);
  return value.bool_param();
}

std::string_view string_of(std::string_view name, const InferParameter& value) {
  if (!value.has_string_param())
    fail(Code::kInvalidArgument, "the parameter {} must be a string_param", name);
  return value.string_param();
}

// At most `most`.
int64_t count_of(std::string_view name, const InferParameter& value, int64_t most) {
  if (value.has_uint64_param()) return std::min<uint64_t>(value.uint64_param(), most);
  if (!value.has_int64_param() || value.int64_param() < 0) {
    fail(Code::kInvalidArgument, "the parameter {} must be an int64_param that is not negative", name);
  }
  return std::min(value.int64_param(), most);
}

TruncationSide side_of(std::string_view name, const InferParameter& value) {
  const std::string_view side = string_of(name, value);
  if (side == "left" || side == "Left") return TruncationSide::kLeft;
  if (side == "right" || side == "Right") return TruncationSide::kRight;
  fail(Code::kInvalidArgument, R"(the parameter {} is "{}", but must be "left" or "right")", name,
       abridged(side, 40));
}

// Clients and proxies add parameters of their own, so unknown ones pass.
void read_parameter(std::string_view name, const InferParameter& value, KserveCall& call) {
  if (name == "truncate") call.request.truncate = flag_of(name, value);
  if (name == "truncation_direction") call.request.side = side_of(name, value);
  if (name == "prompt_name") call.request.prompt_name = string_of(name, value);
  if (name == "prompt") call.request.prompt = string_of(name, value);
  if (name == "normalize") call.embed.normalize = flag_of(name, value);
  if (name == "dimensions") call.embed.dimensions = count_of(name, value, INT32_MAX);
  if (name == "raw_scores") call.classify.raw_scores = flag_of(name, value);
  if (name == "timeout") {  // Triton's: microseconds, and 0 for none.
    constexpr std::chrono::microseconds kForEver = std::chrono::years(10);
    const std::chrono::microseconds timeout(count_of(name, value, kForEver.count()));
    if (timeout.count() > 0) call.request.deadline = Clock::real().now() + timeout;
  }
}

void check_outputs(const ModelInferRequest& message, const ModelInfo& model) {
  for (const auto& asked : message.outputs()) {
    if (const std::string_view name = kserve_output(model).name; asked.name() != name) {
      fail(Code::kInvalidArgument, "{} has no output called \"{}\"; it gives {}", model.name,
           abridged(asked.name(), 100), name);
    }
    refuse_extensions(asked.parameters(), asked.name());
  }
}

}  // namespace

std::string_view TensorSpec::datatype() const {
  return type == inference::TYPE_STRING ? "BYTES" : type == inference::TYPE_INT64 ? "INT64" : "FP32";
}

std::vector<TensorSpec> kserve_inputs(const ModelInfo& model) {
  std::vector<TensorSpec> specs;
  if (model.takes_text) specs.push_back({"text", inference::TYPE_STRING, {1}});
  if (model.takes_text && !model.serves(Task::kTag)) {
    if (!model.takes_images) specs.push_back({"text_pair", inference::TYPE_STRING, {1}});
    for (const char* name : {"input_ids", "attention_mask", "token_type_ids"}) {
      specs.push_back({name, inference::TYPE_INT64, {-1}});
    }
  }
  if (model.takes_images) {
    specs.push_back({"image", inference::TYPE_STRING, {1}});
    specs.push_back({"pixel_values", inference::TYPE_FP32, {3, model.image_height, model.image_width}});
  }
  return specs;
}

TensorSpec kserve_output(const ModelInfo& model) {
  // The `dimensions` parameter can change a vector's width, but clients need a number to size their buffers.
  if (model.serves(Task::kEmbed)) return {"embedding", inference::TYPE_FP32, {model.dimensions}};
  if (model.serves(Task::kTag)) return {"logits", inference::TYPE_FP32, {-1, model.width}};
  return {"logits", inference::TYPE_FP32, {model.width}};
}

KserveCall read_kserve_call(const ModelInferRequest& message, const ModelInfo& model) {
  KserveCall call{.request = {.model = model.name},
                  .embed = {.output = EmbedOutput::kDense},
                  .classify = {.raw_scores = true}};
  check_outputs(message, model);
  for (const auto& [name, value] : message.parameters()) read_parameter(name, value, call);
  read_inputs(Tensors(message, model), call);
  return call;
}

}  // namespace fuseline::rpc
