#include "server/native_messages.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>
#include <string>

#include "server/version.h"

namespace fuseline {
namespace {

std::span<const int32_t> view(const google::protobuf::RepeatedField<int32_t>& ids) {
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

// Each of the enums counts up from 0.
void require_known(std::string_view field, int value, int last) {
  if (value < 0 || value > last) {
    fail(Code::kInvalidArgument, "{} is {}, but this server knows 0 to {}", field, value, last);
  }
}

int to_count(uint32_t count) {
  return static_cast<int>(std::min<uint32_t>(count, std::numeric_limits<int>::max()));
}

template <typename Message>
Request common_request(const Message& message) {
  require_known("truncation", message.truncation(), v1::Truncation_MAX);
  Request request{.model = message.model(), .truncate = message.truncation() != v1::TRUNCATION_NONE};
  if (message.truncation() == v1::TRUNCATION_RIGHT) request.side = TruncationSide::kRight;
  if (message.truncation() == v1::TRUNCATION_LEFT) request.side = TruncationSide::kLeft;
  if constexpr (requires { message.prompt_name(); }) {
    if (message.has_prompt_name()) request.prompt_name = message.prompt_name();
    if (message.has_prompt()) request.prompt = message.prompt();
  }
  if constexpr (requires { message.inputs(); }) {
    request.inputs.reserve(message.inputs_size());
    for (const v1::Input& input : message.inputs()) request.inputs.push_back(to_input(input));
  }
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

template <typename Result>
void summarise(const InputSummary& input, Result& result) {
  result.set_token_count(input.tokens);
  result.set_truncated(input.truncated);
}

// Absent for floats, which are not packed.
std::optional<VectorFormat> packing_of(v1::VectorFormat format) {
  switch (format) {
    case v1::VECTOR_FORMAT_FP32_BYTES:
      return VectorFormat::kF32;
    case v1::VECTOR_FORMAT_FP16_BYTES:
      return VectorFormat::kF16;
    case v1::VECTOR_FORMAT_INT8_BYTES:
      return VectorFormat::kInt8;
    case v1::VECTOR_FORMAT_BINARY:
      return VectorFormat::kBinary;
    default:
      return std::nullopt;
  }
}

void set_packed(VectorFormat format, const EmbedReply& reply, size_t input, v1::Embedding& embedding) try {
  const std::span<const float> values = reply.values(input);
  PackedVectors packed =
      pack_vectors(format, values, reply.output == EmbedOutput::kSparse ? values.size() : reply.width);
  embedding.set_data(std::move(packed.bytes));
  embedding.mutable_scales()->Add(packed.scales.begin(), packed.scales.end());
} catch (const Error& error) {
  fail(error.code(), "input {}: {}", input, error.what());
}

// The wire's values for the engine's, in the order of those.
constexpr std::array kWireOutputs = {v1::EMBED_OUTPUT_DENSE, v1::EMBED_OUTPUT_SPARSE,
                                     v1::EMBED_OUTPUT_TOKENS};
constexpr std::array kWireTasks = {v1::TASK_EMBED,         v1::TASK_CLASSIFY, v1::TASK_RERANK,
                                   v1::TASK_TAG,           v1::TASK_GENERATE, v1::TASK_ENCODE_IMAGE,
                                   v1::TASK_DECODE_LATENTS};
constexpr std::array kWireFinishes = {v1::FINISH_REASON_UNSPECIFIED, v1::FINISH_REASON_STOP,
                                      v1::FINISH_REASON_LENGTH};
constexpr std::array kWireScorings = {v1::SCORING_SOFTMAX, v1::SCORING_SIGMOID, v1::SCORING_RAW};

void add_outputs(std::span<const Generation> outputs, v1::GenerateResponse& response) {
  for (const Generation& made : outputs) {
    v1::Generation& output = *response.add_outputs();
    output.set_index(made.index);
    output.set_text(made.text);
    output.set_finish_reason(kWireFinishes.at(static_cast<size_t>(made.finish)));
    output.mutable_token_ids()->Add(made.ids.begin(), made.ids.end());
    output.set_new_token_count(made.new_tokens);
    output.set_input_token_count(made.input.tokens);
    output.set_truncated(made.input.truncated);
  }
}

void require_float_format(std::string_view field, v1::VectorFormat format) {
  require_known(field, format, v1::VectorFormat_MAX);
  if (format != v1::VECTOR_FORMAT_INT8_BYTES && format != v1::VECTOR_FORMAT_BINARY) return;
  fail(Code::kInvalidArgument, "{} is {}, but latents are floats, or the bytes of fp32 or fp16", field,
       v1::VectorFormat_Name(format));
}

LatentInput to_input(const v1::Latents& latents, size_t index) {
  require_float_format(text("input {}: format", index), latents.format());
  LatentInput input{.channels = latents.channels(),
                    .height = latents.height(),
                    .width = latents.width(),
                    .bytes = latents.data()};
  if (latents.values().empty()) {
    if (latents.format() == v1::VECTOR_FORMAT_FP16_BYTES) input.type = DType::kF16;
  } else if (latents.data().empty()) {
    input.bytes = {reinterpret_cast<const char*>(latents.values().data()),
                   sizeof(float) * latents.values_size()};
  } else {
    fail(Code::kInvalidArgument, "input {} has both values and data; send one of them", index);
  }
  return input;
}

void set_latents(std::span<const float> values, const Latents& shape, v1::VectorFormat format,
                 v1::Latents& latents) {
  latents.set_channels(values.size() / shape.height / shape.width);
  latents.set_height(shape.height);
  latents.set_width(shape.width);
  if (const std::optional<VectorFormat> packing = packing_of(format)) {
    latents.set_data(pack_vectors(*packing, values, values.size()).bytes);
    latents.set_format(format);
  } else {
    latents.mutable_values()->Add(values.begin(), values.end());
  }
}

void describe_plan(const ModelInfo& model, v1::Plan& plan) {
  plan.set_id(model.plan_id);
  plan.set_other_precision(dtype_name(model.precision));
  for (const PassSummary& pass : model.plan) {
    v1::Plan::Part& part = *plan.add_parts();
    part.set_modality(pass.modality == Modality::kText ? v1::MODALITY_TEXT : v1::MODALITY_IMAGE);
    part.set_layers(pass.layers);
    part.set_work_share(pass.share);
    for (const std::string& name : pass.kept) part.add_kept_layers(name);
    part.set_mean_cosine(pass.accuracy.mean);
    part.set_least_cosine(pass.accuracy.least);
    part.set_samples(pass.accuracy.samples);
  }
}

}  // namespace

Request to_request(const v1::EmbedRequest& message) {
  require_known("format", message.format(), v1::VectorFormat_MAX);
  require_known("output", message.output(), v1::EmbedOutput_MAX);
  return common_request(message);
}

Request to_request(const v1::RerankRequest& message) {
  Request request = common_request(message);
  request.inputs.reserve(message.texts_size());
  for (const std::string& one : message.texts()) request.inputs.emplace_back(PairInput{message.query(), one});
  return request;
}

Request to_request(const v1::ClassifyRequest& message) { return common_request(message); }
Request to_request(const v1::TagRequest& message) { return common_request(message); }
Request to_request(const v1::GenerateRequest& message) { return common_request(message); }

Request to_request(const v1::EncodeImageRequest& message) {
  require_float_format("format", message.format());
  Request request{.model = message.model()};
  for (const v1::Input& input : message.inputs()) request.inputs.push_back(to_input(input));
  return request;
}

Request to_request(const v1::DecodeLatentsRequest& message) {
  require_known("format", message.format(), v1::ImageFormat_MAX);
  Request request{.model = message.model()};
  for (const v1::Latents& one : message.latents())
    request.inputs.emplace_back(to_input(one, request.inputs.size()));
  return request;
}

Request to_request(const v1::TokenizeRequest& message) { return common_request(message); }

EmbedOptions to_options(const v1::EmbedRequest& message) {
  EmbedOptions options{.format = packing_of(message.format()).value_or(VectorFormat::kF32)};
  if (message.has_normalize()) options.normalize = message.normalize();
  if (message.dimensions() != 0) options.dimensions = to_count(message.dimensions());
  if (const auto* found = std::ranges::find(kWireOutputs, message.output()); found != kWireOutputs.end()) {
    options.output = static_cast<EmbedOutput>(found - kWireOutputs.begin());
  }
  return options;
}

RerankOptions to_options(const v1::RerankRequest& message) {
  return {.top_n = to_count(message.top_n()), .raw_scores = message.raw_scores()};
}

ClassifyOptions to_options(const v1::ClassifyRequest& message) {
  return {.top_k = to_count(message.top_k()), .raw_scores = message.raw_scores()};
}

TagOptions to_options(const v1::TagRequest& message) { return {.token_logits = message.token_logits()}; }

GenerateOptions to_options(const v1::GenerateRequest& message) {
  return {.max_new_tokens = to_count(message.max_new_tokens())};
}

EncodeImageOptions to_options(const v1::EncodeImageRequest& message) {
  return {.scaled = !message.unscaled(), .deviations = message.deviations()};
}

DecodeLatentsOptions to_options(const v1::DecodeLatentsRequest& message) {
  DecodeLatentsOptions options{.scaled = !message.unscaled()};
  if (message.format() == v1::IMAGE_FORMAT_JPEG) options.format = ImageFormat::kJpeg;
  if (message.format() == v1::IMAGE_FORMAT_RGB) options.format = ImageFormat::kRgb;
  if (message.jpeg_quality() != 0) options.jpeg_quality = to_count(message.jpeg_quality());
  return options;
}

TokenizeOptions to_options(const v1::TokenizeRequest& message) {
  return {.add_special_tokens = !message.has_add_special_tokens() || message.add_special_tokens()};
}

v1::EmbedResponse to_response(const v1::EmbedRequest& message, const EmbedReply& reply) {
  auto response = common_response<v1::EmbedResponse>(reply);
  response.set_dimensions(reply.width);
  response.set_output(kWireOutputs.at(static_cast<size_t>(reply.output)));
  const std::optional<VectorFormat> packing = packing_of(message.format());
  for (size_t i = 0; i < reply.inputs.size(); ++i) {
    v1::Embedding& embedding = *response.add_embeddings();
    if (packing) {
      set_packed(*packing, reply, i, embedding);
    } else {
      const std::span<const float> values = reply.values(i);
      embedding.mutable_values()->Add(values.data(), values.data() + values.size());
    }
    if (reply.output == EmbedOutput::kSparse) {
      embedding.mutable_indices()->Add(reply.indices[i].begin(), reply.indices[i].end());
    }
    summarise(reply.inputs[i], embedding);
  }
  return response;
}

v1::RerankResponse to_response(const v1::RerankRequest& /*message*/, const RerankReply& reply) {
  auto response = common_response<v1::RerankResponse>(reply);
  for (const Prediction& found : reply.ranks) {
    v1::Rank& rank = *response.add_ranks();
    rank.set_index(found.index);
    rank.set_score(found.score);
    summarise(reply.inputs[found.index], rank);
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
    summarise(input, classification);
  }
  return response;
}

v1::TagResponse to_response(const v1::TagRequest& message, const TagReply& reply) {
  auto response = common_response<v1::TagResponse>(reply);
  for (int i = 0; i < message.inputs_size(); ++i) {
    const std::string_view whole = message.inputs(i).text();
    const auto& [entities, logits] = reply.taggings[i];
    v1::Tagging& tagging = *response.add_taggings();
    for (const Entity& found : entities) {
      v1::Entity& entity = *tagging.add_entities();
      entity.set_label(found.label);
      entity.set_score(found.score);
      entity.set_text(whole.substr(found.bytes.begin, found.bytes.end - found.bytes.begin));
      entity.set_start(found.code_points.begin);
      entity.set_end(found.code_points.end);
      entity.set_start_byte(found.bytes.begin);
      entity.set_end_byte(found.bytes.end);
    }
    tagging.mutable_token_logits()->Add(logits.begin(), logits.end());
    summarise(reply.inputs[i], tagging);
  }
  return response;
}

v1::GenerateResponse to_response(const v1::GenerateRequest& /*message*/, const GenerateReply& reply) {
  auto response = common_response<v1::GenerateResponse>(reply);
  add_outputs(reply.outputs, response);
  return response;
}

std::optional<v1::GenerateResponse> take_piece(GenerationFeed& feed) {
  const std::vector<Generation> pieces = feed.take();
  if (pieces.empty()) return std::nullopt;
  v1::GenerateResponse response;
  response.set_model(feed.model().name);
  add_outputs(pieces, response);
  return response;
}

v1::EncodeImageResponse to_response(const v1::EncodeImageRequest& message, const EncodeImageReply& reply) {
  auto response = common_response<v1::EncodeImageResponse>(reply);
  for (const Latents& made : reply.latents) {
    set_latents(made.means, made, message.format(), *response.add_latents());
    if (message.deviations())
      set_latents(made.deviations, made, message.format(), *response.add_deviations());
  }
  return response;
}

v1::DecodeLatentsResponse to_response(const v1::DecodeLatentsRequest& /*message*/,
                                      const DecodeLatentsReply& reply) {
  auto response = common_response<v1::DecodeLatentsResponse>(reply);
  for (const DecodedImage& made : reply.images) {
    v1::Image& image = *response.add_images();
    image.set_data(made.bytes);
    image.set_width(made.width);
    image.set_height(made.height);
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
    for (const Task task : info->tasks) model.add_tasks(kWireTasks.at(static_cast<size_t>(task)));
    if (info->takes_text) model.add_modalities(v1::MODALITY_TEXT);
    if (info->takes_images) model.add_modalities(v1::MODALITY_IMAGE);
    model.set_precision(info->precision_name());
    model.set_max_input_tokens(info->max_input_tokens);
    model.set_max_batch_tokens(info->max_batch_tokens);
    model.set_dimensions(info->dimensions);
    model.set_token_dimensions(info->token_width);
    model.set_sparse(info->sparse);
    model.set_pooling(info->pooling);
    model.set_normalizes(info->normalizes);
    for (const auto& [name, prompt] : info->prompts) (*model.mutable_prompts())[name] = prompt;
    model.set_default_prompt_name(info->default_prompt_name);
    for (const std::string& label : info->labels) model.add_labels(label);
    if (info->serves(Task::kClassify))
      model.set_scoring(kWireScorings.at(static_cast<size_t>(info->scoring)));
    model.set_image_tokens(info->image_tokens);
    model.set_image_width(info->image_width);
    model.set_image_height(info->image_height);
    model.set_max_new_tokens(info->max_new_tokens);
    model.set_kv_cache_slots(info->kv_cache_slots);
    model.set_latent_channels(info->latent_channels);
    model.set_latent_stride(info->latent_stride);
    model.set_max_image_pixels(info->max_image_pixels);
    model.set_scaling_factor(info->scaling_factor);
    model.set_shift_factor(info->shift_factor);
    if (info->byte_type) describe_plan(*info, *model.mutable_plan());
  }
  return response;
}

}  // namespace fuseline
