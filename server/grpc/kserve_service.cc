// inference.GRPCInferenceService: KServe v2, and Triton's additions.
#include <algorithm>
#include <cstring>

#include "server/escape.h"
#include "server/grpc/kserve_request.h"
#include "server/grpc/services.h"
#include "server/version.h"
#include "server/wire_checks.h"

namespace fuseline::rpc {
namespace {

namespace kserve = ::inference;

constexpr std::string_view kPlatform = "fuseline";
constexpr std::string_view kModelVersion = "1";  // Clients parse it as a number.

bool is_served_version(std::string_view version) { return version.empty() || version == kModelVersion; }

const ModelInfo& kserve_model(const Gateway& gateway, std::string_view name, std::string_view version) {
  const ModelInfo* model = gateway.find_model(name);
  if (model == nullptr) {
    fail(Code::kNotFound, "no model is called \"{}\"; this server has {}", abridged(name, 100),
         gateway.model_names());
  }
  if (!is_served_version(version)) {
    fail(Code::kNotFound, "{} has no version \"{}\"; ask for {}, or leave it out", model->name,
         abridged(version, 40), kModelVersion);
  }
  return *model;
}

// For the methods that need its tensors.
const ModelInfo& model_with_tensors(const Gateway& gateway, std::string_view name, std::string_view version) {
  const ModelInfo& model = kserve_model(gateway, name, version);
  if (!model.serves(Task::kEncodeImage)) return model;
  fail(Code::kUnsupported, "{} is an autoencoder; call EncodeImage or DecodeLatents of fuseline.v1.Inference",
       model.name);
}

// Inference

// A response with room for its one output, all 0.
class Inferred {
 public:
  Inferred(const kserve::ModelInferRequest& message, const Reply& reply,
           std::initializer_list<int64_t> dims) {
    kserve::ModelInferResponse& response = *streamed_.mutable_infer_response();
    response.set_model_name(message.model_name());
    response.set_model_version(kModelVersion);
    response.set_id(message.id());
    const TensorSpec spec = kserve_output(*reply.model);
    auto& output = *response.add_outputs();
    output.set_name(spec.name);
    output.set_datatype(spec.datatype());
    output.add_shape(std::ssize(reply.inputs));
    for (const int64_t size : dims) {
      output.add_shape(size);
      row_ *= size;
    }
    const size_t bytes = reply.inputs.size() * row_ * sizeof(float);
    check_reply_size(bytes);
    raw_ = response.add_raw_output_contents();  // Triton's clients read no other form.
    raw_->resize(bytes);
  }

  void put(size_t input, size_t column, std::span<const float> values) {
    std::memcpy(raw_->data() + (input * row_ + column) * sizeof(float), values.data(), values.size_bytes());
  }

  Answer answer(bool in_stream) {
    if (!in_stream) return streamed_.infer_response();
    return last_of_its_request(streamed_);
  }

  // Triton's clients count a request as ended by this mark, since some of its models answer many times.
  static Answer last_of_its_request(kserve::ModelStreamInferResponse& response) {
    (*response.mutable_infer_response()->mutable_parameters())["triton_final_response"].set_bool_param(true);
    return response;
  }

 private:
  kserve::ModelStreamInferResponse streamed_;
  std::string* raw_ = nullptr;
  size_t row_ = 1;  // The floats of one input.
};

Inferred output_of(const kserve::ModelInferRequest& message, const EmbedReply& reply) {
  Inferred output(message, reply, {reply.width});
  output.put(0, 0, reply.vectors);
  return output;
}

Inferred output_of(const kserve::ModelInferRequest& message, const ClassifyReply& reply) {
  Inferred output(message, reply, {reply.classes});
  for (size_t i = 0; i < reply.predictions.size(); ++i) {
    const Prediction& found = reply.predictions[i];
    output.put(i / reply.classes, found.index, {&found.score, 1});
  }
  return output;
}

// Padded with zeros to the longest input.
Inferred output_of(const kserve::ModelInferRequest& message, const TagReply& reply) {
  const int longest = std::ranges::max(reply.inputs, {}, &InputSummary::tokens).tokens;
  Inferred output(message, reply, {longest, reply.model->width});
  for (size_t i = 0; i < reply.taggings.size(); ++i) output.put(i, 0, reply.taggings[i].logits);
  return output;
}

template <bool kInStream>
CallHandle infer(Exchange& exchange, const kserve::ModelInferRequest& message) {
  const ModelInfo& model =
      model_with_tensors(exchange.gateway(), message.model_name(), message.model_version());
  const Method method = model.serves(Task::kEmbed) ? Method::kEmbed
                        : model.serves(Task::kTag) ? Method::kTag
                                                   : Method::kClassify;
  exchange.count_as(method, model);
  const auto call = std::make_shared<KserveCall>(read_kserve_call(message, model));
  const auto run = [&](auto entry, const auto& options) {
    return exchange.run(entry, std::move(call->request), options, [&message, call](const auto& reply) {
      return output_of(message, reply).answer(kInStream);
    });
  };
  if (method == Method::kEmbed) return run(&Engine::embed, call->embed);
  if (method == Method::kTag) return run(&Engine::tag, TagOptions{.token_logits = true});
  return run(&Engine::classify, call->classify);
}

Answer report_failure(const Message& request, const Status& failure) {
  const auto& message = google::protobuf::DynamicCastMessage<kserve::ModelInferRequest>(request);
  kserve::ModelStreamInferResponse response;
  response.set_error_message(abridged(failure.message, 2000));
  response.mutable_infer_response()->set_model_name(message.model_name());
  response.mutable_infer_response()->set_id(message.id());
  return Inferred::last_of_its_request(response);
}

// The server

kserve::ServerLiveResponse server_live(const Exchange& exchange,
                                       const kserve::ServerLiveRequest& /*message*/) {
  kserve::ServerLiveResponse response;
  response.set_live(exchange.gateway().liveness().ok());
  return response;
}

kserve::ServerReadyResponse server_ready(const Exchange& exchange,
                                         const kserve::ServerReadyRequest& /*message*/) {
  kserve::ServerReadyResponse response;
  response.set_ready(exchange.gateway().readiness().ok());
  return response;
}

kserve::ServerMetadataResponse server_metadata(const Exchange& /*exchange*/,
                                               const kserve::ServerMetadataRequest& /*message*/) {
  kserve::ServerMetadataResponse response;
  response.set_name(kPlatform);
  response.set_version(version());
  for (const char* name : {"model_configuration", "parameters", "statistics"}) response.add_extensions(name);
  return response;
}

kserve::RepositoryIndexResponse repository_index(const Exchange& exchange,
                                                 const kserve::RepositoryIndexRequest& message) {
  if (!message.repository_name().empty()) {
    fail(Code::kNotFound, "this server has one repository, with no name; leave repository_name out");
  }
  kserve::RepositoryIndexResponse response;
  const bool ready = exchange.gateway().readiness().ok();
  if (message.ready() && !ready) return response;
  for (const ModelInfo* model : exchange.gateway().models()) {
    auto& entry = *response.add_models();
    entry.set_name(model->name);
    entry.set_version(kModelVersion);
    entry.set_state(ready ? "READY" : "UNLOADING");
    if (!ready) entry.set_reason("the server is stopping");
  }
  return response;
}

// A model

kserve::ModelReadyResponse model_ready(const Exchange& exchange, const kserve::ModelReadyRequest& message) {
  const Gateway& gateway = exchange.gateway();
  kserve::ModelReadyResponse response;
  response.set_ready(gateway.readiness().ok() && gateway.find_model(message.name()) != nullptr &&
                     is_served_version(message.version()));
  return response;
}

kserve::ModelMetadataResponse model_metadata(const Exchange& exchange,
                                             const kserve::ModelMetadataRequest& message) {
  const ModelInfo& model = model_with_tensors(exchange.gateway(), message.name(), message.version());
  const auto describe = [](const TensorSpec& spec, kserve::ModelMetadataResponse::TensorMetadata& tensor) {
    tensor.set_name(spec.name);
    tensor.set_datatype(spec.datatype());
    tensor.add_shape(-1);
    for (const int64_t size : spec.dims) tensor.add_shape(size);
  };
  kserve::ModelMetadataResponse response;
  response.set_name(model.name);
  response.add_versions(kModelVersion);
  response.set_platform(kPlatform);
  for (const TensorSpec& spec : kserve_inputs(model)) describe(spec, *response.add_inputs());
  describe(kserve_output(model), *response.add_outputs());
  return response;
}

kserve::ModelConfigResponse model_config(const Exchange& exchange,
                                         const kserve::ModelConfigRequest& message) {
  const ModelInfo& model = model_with_tensors(exchange.gateway(), message.name(), message.version());
  const auto describe = [](const TensorSpec& spec, auto& tensor) {
    tensor.set_name(spec.name);
    tensor.set_data_type(spec.type);
    for (const int64_t size : spec.dims) tensor.add_dims(size);
  };
  kserve::ModelConfigResponse response;
  kserve::ModelConfig& config = *response.mutable_config();
  config.set_name(model.name);
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  config.set_max_batch_size(std::min<int64_t>(model.max_queued_inputs, INT32_MAX));
  config.mutable_dynamic_batching();
  const std::vector<TensorSpec> inputs = kserve_inputs(model);
  for (const TensorSpec& spec : inputs) {
    kserve::ModelInput& input = *config.add_input();
    describe(spec, input);
    input.set_optional(inputs.size() > 1);
  }
  describe(kserve_output(model), *config.add_output());
  return response;
}

void describe_totals(const ModelInfo& model, const ModelTotals& totals, kserve::ModelStatistics& statistics) {
  statistics.set_name(model.name);
  statistics.set_version(kModelVersion);
  statistics.set_last_inference(
      std::chrono::floor<std::chrono::milliseconds>(totals.last_call.time_since_epoch()).count());
  statistics.set_inference_count(totals.inputs);
  statistics.set_execution_count(totals.batches);
  const auto set = [](kserve::StatisticDuration* field, int64_t calls, Duration time) {
    field->set_count(calls);
    field->set_ns(time.count());
  };
  kserve::InferStatistics& calls = *statistics.mutable_inference_stats();
  set(calls.mutable_success(), totals.successes, totals.success_times.total);
  set(calls.mutable_fail(), totals.failures, totals.failure_time);
  set(calls.mutable_queue(), totals.successes, totals.success_times.queue);
  set(calls.mutable_compute_input(), totals.successes, totals.success_times.preprocess);
  set(calls.mutable_compute_infer(), totals.successes, totals.success_times.compute);
  set(calls.mutable_compute_output(), totals.successes, {});  // Fetching the results is part of a batch.
  set(calls.mutable_cache_hit(), 0, {});
  set(calls.mutable_cache_miss(), 0, {});
}

kserve::ModelStatisticsResponse model_statistics(const Exchange& exchange,
                                                 const kserve::ModelStatisticsRequest& message) {
  const Gateway& gateway = exchange.gateway();
  const ModelInfo* only =
      message.name().empty() ? nullptr : &kserve_model(gateway, message.name(), message.version());
  kserve::ModelStatisticsResponse response;
  for (const ModelInfo* model : gateway.models()) {
    if (only != nullptr && model != only) continue;
    describe_totals(*model, gateway.metrics().totals(*model), *response.add_model_stats());
  }
  return response;
}

}  // namespace

Service kserve_service() {
  const auto early = [](Route route) {
    route.needs_models = false;
    return route;
  };
  const auto probe = [early](Route route) {
    route.needs_key = false;
    return early(std::move(route));
  };
  // A call that names no known model counts as one to embed.
  Route stream = task("ModelStreamInfer", Method::kEmbed, infer<true>);
  stream.report_failure = report_failure;
  return {
      .descriptor = service_beside<kserve::ModelInferRequest>("GRPCInferenceService"),
      .protocol = Protocol::kKserveGrpc,
      .routes = {task("ModelInfer", Method::kEmbed, infer<false>), stream,
                 probe(query("ServerLive", server_live)), probe(query("ServerReady", server_ready)),
                 early(query("ServerMetadata", server_metadata)), query("RepositoryIndex", repository_index),
                 early(query("ModelReady", model_ready)), query("ModelMetadata", model_metadata),
                 query("ModelConfig", model_config), query("ModelStatistics", model_statistics)}};
}

}  // namespace fuseline::rpc
