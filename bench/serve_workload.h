// Turns the load generator's options into serialised calls.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/serve.h"
#include "bench/serve_client.h"
#include "bench/serve_samples.h"

namespace fuseline::driver {

struct Workload {
  std::string model;  // Empty for health checks, or if the server chooses.
  std::string description;
  std::vector<Payload> payloads;  // To send in turn.
  bool counts_tokens = true;
  // Optional. Throws if the reply to the first payload shows that the server did other work than was meant.
  std::function<void(const std::string& reply)> check;
};

// Asks the server which model and method take the inputs.
Workload make_workload(const ServeBenchOptions& options, Client& server);

// The same for each protocol.
Workload native_workload(const ServeBenchOptions& options, Client& server);
Workload kserve_workload(const ServeBenchOptions& options, Client& server);
Workload tei_grpc_workload(const ServeBenchOptions& options, Client& server);
Workload tei_http_workload(const ServeBenchOptions& options, Client& server);
Workload openai_workload(const ServeBenchOptions& options);

using Inputs = std::span<const Sample* const>;  // Of one call.

struct CallShape {
  std::string model;
  std::string precision;  // Empty if the server does not say.
  std::string method;
  std::function<std::vector<std::string>(Inputs)> encode;  // To `Payload::messages`.
};

// As many calls as use every sample, the last wrapping round to the first.
Workload pack(const ServeBenchOptions& options, const std::vector<Sample>& samples, const CallShape& shape);

}  // namespace fuseline::driver
