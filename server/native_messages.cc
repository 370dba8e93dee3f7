#include "server/native_messages.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/unknown_field_set.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <optional>
#include <string>

#include "server/escape.h"
#include "server/version.h"

namespace fuseline {
namespace {

namespace pb = google::protobuf;

std::span<const int32_t> view(const pb::RepeatedField<int32_t>& ids) {
  return {ids.data(), static_cast<size_t>(ids.size())};
}

CallInput to_input(const v1::Input& input) {
  switch (input.kind_case()) {
    case v1::Input::kText:
      return TextInput{input.text()};
    case v1::Input::kPair:
      return PairInput{input.pair().first(), input.pair().second()};
    case v1::Input::kTokens:
      return TokenInput{view(input.tokens().ids()), view(input.tokens().type_ids())};
    case v1::Input::kImage:
      return ImageInput{input.image()};
    case v1::Input::KIND_NOT_SET:
      break;
  }
  return {};
}

template <typename Message>
Request common_request(const Message& message) {
  if (!v1::Truncation_IsValid(message.truncation())) {
    fail(Code::kInvalidArgument, "truncation is {}, but this server knows 0 to {}",
         static_cast<int>(message.truncation()), static_cast<int>(v1::Truncation_MAX));
  }
  Request request{.model = message.model(), .truncate = message.truncation() != v1::TRUNCATION_NONE};
  if (message.truncation() == v1::TRUNCATION_RIGHT) request.side = TruncationSide::kRight;
  if (message.truncation() == v1::TRUNCATION_LEFT) request.side = TruncationSide::kLeft;
  if constexpr (requires { message.prompt_name(); }) {
    if (message.has_prompt_name()) request.prompt_name = message.prompt_name();
  }
  request.inputs.reserve(message.inputs_size());
  for (const v1::Input& input : message.inputs()) request.inputs.push_back(to_input(input));
  return request;
}

template <typename Response>
Response common_response(const Reply& reply) {
  Response response;
  response.set_model(reply.model->name);
  v1::Timings& timings = *response.mutable_timings();
  timings.set_preprocess_seconds(to_seconds(reply.timings.preprocess));
  timings.set_queue_seconds(to_seconds(reply.timings.queue));
  timings.set_compute_seconds(to_seconds(reply.timings.compute));
  timings.set_total_seconds(to_seconds(reply.timings.total));
  return response;
}

struct BadString {
  std::string field;  // "pair.second"
  size_t byte = 0;
  int input = -1;
};

// Recursion is as deep as the schema, which has no cycle.
std::optional<BadString> find_bad_string(const pb::Descriptor& type, std::string_view bytes) {
  pb::UnknownFieldSet fields;
  if (!fields.ParseFromString(bytes)) return std::nullopt;
  std::map<int, int> seen;
  for (int i = 0; i < fields.field_count(); ++i) {
    const pb::UnknownField& value = fields.field(i);
    const pb::FieldDescriptor* field = type.FindFieldByNumber(value.number());
    if (field == nullptr || value.type() != pb::UnknownField::TYPE_LENGTH_DELIMITED) continue;
    const std::string_view contents = value.length_delimited();
    const int index = seen[value.number()]++;

    if (field->type() == pb::FieldDescriptor::TYPE_STRING) {
      const size_t valid = valid_utf8_bytes(contents);
      if (valid < contents.size()) return BadString{.field = std::string(field->name()), .byte = valid};
    } else if (field->type() == pb::FieldDescriptor::TYPE_MESSAGE) {
      std::optional<BadString> bad = find_bad_string(*field->message_type(), contents);
      if (!bad) continue;
      if (field->is_repeated() && field->message_type() == v1::Input::descriptor()) {
        bad->input = index;
      } else {
        bad->field = std::string(field->name()) + "." + bad->field;
      }
      return bad;
    }
  }
  return std::nullopt;
}

}  // namespace

Request to_request(const v1::EmbedRequest& message) {
  if (!v1::VectorFormat_IsValid(message.format())) {
    fail(Code::kInvalidArgument, "format is {}, but this server knows 0 to {}",
         static_cast<int>(message.format()), static_cast<int>(v1::VectorFormat_MAX));
  }
  return common_request(message);
}
Request to_request(const v1::ClassifyRequest& message) { return common_request(message); }
Request to_request(const v1::TokenizeRequest& message) { return common_request(message); }

EmbedOptions to_options(const v1::EmbedRequest& message) {
  return {.normalize = message.has_normalize() ? std::optional(message.normalize()) : std::nullopt};
}

ClassifyOptions to_options(const v1::ClassifyRequest& message) {
  return {.top_k = static_cast<int>(std::min<uint32_t>(message.top_k(), std::numeric_limits<int>::max())),
          .raw_scores = message.raw_scores()};
}

TokenizeOptions to_options(const v1::TokenizeRequest& message) {
  return {.add_special_tokens = !message.has_add_special_tokens() || message.add_special_tokens()};
}

v1::EmbedResponse to_response(const v1::EmbedRequest& message, const EmbedReply& reply) {
  static_assert(std::endian::native == std::endian::little);
  auto response = common_response<v1::EmbedResponse>(reply);
  response.set_dimensions(reply.width);
  const float* vector = reply.vectors.data();
  for (const InputSummary& input : reply.inputs) {
    v1::Embedding& embedding = *response.add_embeddings();
    if (message.format() == v1::VECTOR_FORMAT_FP32_BYTES) {
      embedding.set_data(
          std::string_view(reinterpret_cast<const char*>(vector), reply.width * sizeof(float)));
    } else {
      embedding.mutable_values()->Add(vector, vector + reply.width);
    }
    embedding.set_token_count(input.tokens);
    embedding.set_truncated(input.truncated);
    vector += reply.width;
  }
  return response;
}

v1::ClassifyResponse to_response(const v1::ClassifyRequest& /*message*/, const ClassifyReply& reply) {
  auto response = common_response<v1::ClassifyResponse>(reply);
  auto prediction = reply.predictions.begin();
  for (const InputSummary& input : reply.inputs) {
    v1::Classification& classification = *response.add_classifications();
    for (int rank = 0; rank < reply.classes; ++rank, ++prediction) {
      v1::LabelScore& score = *classification.add_scores();
      score.set_label(reply.model->labels.at(prediction->index));
      score.set_index(prediction->index);
      score.set_score(prediction->score);
    }
    classification.set_token_count(input.tokens);
    classification.set_truncated(input.truncated);
  }
  return response;
}

v1::TokenizeResponse to_response(const v1::TokenizeRequest& /*message*/, const TokenizeReply& reply) {
  auto response = common_response<v1::TokenizeResponse>(reply);
  for (const auto& encoding : reply.encodings) {
    v1::Tokenization& tokenization = *response.add_tokenizations();
    tokenization.set_truncated(encoding.truncated);
    for (size_t i = 0; i < encoding.ids.size(); ++i) {
      v1::Token& token = *tokenization.add_tokens();
      token.set_id(encoding.ids[i]);
      token.set_type_id(encoding.type_ids[i]);
      token.set_text(encoding.details[i].text);
      token.set_start_byte(encoding.details[i].begin);
      token.set_end_byte(encoding.details[i].end);
      token.set_special(encoding.details[i].special);
    }
  }
  return response;
}

v1::ListModelsResponse describe_models(std::span<const ModelInfo* const> models) {
  v1::ListModelsResponse response;
  response.set_server_version(version());
  for (const ModelInfo* info : models) {
    v1::Model& model = *response.add_models();
    model.set_name(info->name);
    model.set_id(info->id);
    model.set_commit(info->commit);
    model.set_architecture(info->architecture);
    model.add_tasks(info->task == Task::kEmbed ? v1::TASK_EMBED : v1::TASK_CLASSIFY);
    model.add_modalities(info->modality == Modality::kText ? v1::MODALITY_TEXT : v1::MODALITY_IMAGE);
    model.set_precision(dtype_name(info->precision));
    model.set_max_input_tokens(info->max_input_tokens);
    model.set_max_batch_tokens(info->max_batch_tokens);
    if (info->task == Task::kEmbed) model.set_dimensions(info->width);
    model.set_pooling(info->pooling);
    model.set_normalizes(info->normalizes);
    for (const auto& [name, prompt] : info->prompts) (*model.mutable_prompts())[name] = prompt;
    model.set_default_prompt_name(info->default_prompt_name);
    for (const std::string& label : info->labels) model.add_labels(label);
    model.set_image_width(info->image_width);
    model.set_image_height(info->image_height);
  }
  return response;
}

void check_input_count(pb::io::ZeroCopyInputStream& bytes, std::span<const ModelInfo* const> models) {
  using Wire = pb::internal::WireFormatLite;
  constexpr int kInputs = v1::EmbedRequest::kInputsFieldNumber;
  static_assert(kInputs == v1::ClassifyRequest::kInputsFieldNumber &&
                kInputs == v1::TokenizeRequest::kInputsFieldNumber);
  int64_t count = 0;
  pb::io::CodedInputStream stream(&bytes);
  for (uint32_t tag = stream.ReadTag(); tag != 0 && Wire::SkipField(&stream, tag); tag = stream.ReadTag()) {
    count += Wire::GetTagFieldNumber(tag) == kInputs ? 1 : 0;
  }
  int64_t most = 0;
  for (const ModelInfo* model : models) most = std::max(most, model->max_queued_inputs);
  if (count > most) {
    fail(Code::kInvalidArgument,
         "the call has {} inputs, but no queue holds over {}; split the call, or raise --max-queued-inputs",
         count, most);
  }
}

Status explain_bad_message(const pb::Descriptor& type, std::string_view bytes) {
  const std::optional<BadString> bad = find_bad_string(type, bytes);
  if (!bad) {
    return {Code::kInvalidArgument,
            text("the request is not a valid {}", std::string_view(type.full_name()))};
  }
  const std::string subject = bad->input < 0 ? "the request" : text("input {}", bad->input);
  return {Code::kInvalidArgument, text("{} is not valid UTF-8 at byte {} of its {}; encode it as UTF-8",
                                       subject, bad->byte, bad->field)};
}

}  // namespace fuseline
