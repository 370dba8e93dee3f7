#include "bench/serve_workload.h"

#include <climits>

namespace fuseline::driver {
namespace {

Payload health_check(const ServeBenchOptions& options, const Target& target) {
  if (target.http) return {.method = "/health"};
  const bool kserve = options.protocol == BenchProtocol::kKserve;
  return {.method = kserve ? "/inference.GRPCInferenceService/ServerLive" : kHealthCheck, .messages = {""}};
}

}  // namespace

Workload make_workload(const ServeBenchOptions& options, Client& server) {
  if (options.health)
    return {.description = "health checks", .payloads = {health_check(options, server.target())}};
  switch (options.protocol) {
    case BenchProtocol::kKserve:
      return kserve_workload(options, server);
    case BenchProtocol::kTeiGrpc:
      return tei_grpc_workload(options, server);
    case BenchProtocol::kTeiHttp:
      return tei_http_workload(options, server);
    case BenchProtocol::kOpenai:
      return openai_workload(options);
    case BenchProtocol::kNative:
      break;
  }
  return native_workload(options, server);
}

Workload pack(const ServeBenchOptions& options, const std::vector<Sample>& samples, const CallShape& shape) {
  Workload workload{.model = shape.model};
  for (size_t next = 0; next < samples.size();) {
    Payload payload{.method = shape.method, .inputs = options.inputs};
    std::vector<const Sample*> inputs(options.inputs);
    size_t bytes = 0;
    for (const Sample*& input : inputs) {
      input = &samples[next++ % samples.size()];
      payload.tokens += input->tokens;
      bytes += input->bytes.size() + 16;  // With its tags and lengths.
    }
    if (bytes > INT_MAX) fail(Code::kInvalidArgument, "a call would pass 2 GiB; lower --inputs");
    payload.messages = shape.encode(inputs);
    workload.payloads.push_back(std::move(payload));
  }

  double tokens = 0;
  for (const Sample& sample : samples) tokens += static_cast<double>(sample.tokens);
  workload.counts_tokens = tokens > 0;
  std::string& line = workload.description;
  if (!shape.model.empty())
    line = text("{}{}{} | ", shape.model, shape.precision.empty() ? "" : " in ", shape.precision);
  line += text("{} | {} a call of {} {}", shape.method, options.inputs, samples.size(),
               options.images.empty() ? "texts" : "images");
  if (tokens > 0) line += text(", {:.1f} tokens each", tokens / static_cast<double>(samples.size()));
  return workload;
}

}  // namespace fuseline::driver
