// Calls of tei.v1. Its Embed and Predict take one text, so a call of several is a stream.
#include "bench/serve_workload.h"
#include "tei/v1/tei.pb.h"

namespace fuseline::driver {
namespace {

template <typename Message>
std::vector<std::string> one_for_each(Inputs inputs) {
  Message request;
  request.set_truncate(true);
  std::vector<std::string> messages;
  for (const Sample* sample : inputs) {
    request.set_inputs(sample->bytes);
    messages.push_back(request.SerializeAsString());
  }
  return messages;
}

std::vector<std::string> one_rerank(Inputs inputs) {
  tei::v1::RerankRequest request;
  request.set_query(kQuery);
  request.set_truncate(true);
  for (const Sample* sample : inputs) request.add_texts(sample->bytes);
  return {request.SerializeAsString()};
}

}  // namespace

Workload tei_grpc_workload(const ServeBenchOptions& options, Client& server) {
  const auto info = server.ask<tei::v1::InfoResponse>("/tei.v1.Info/Info", tei::v1::InfoRequest());
  const bool reranks = info.model_type() == tei::v1::MODEL_TYPE_RERANKER;
  const std::string_view stream = options.inputs > 1 ? "Stream" : "";
  CallShape shape{info.model_id(), info.model_dtype(), text("/tei.v1.Embed/Embed{}", stream),
                  one_for_each<tei::v1::EmbedRequest>};
  if (reranks) {
    shape.method = "/tei.v1.Rerank/Rerank";
    shape.encode = one_rerank;
  } else if (info.model_type() == tei::v1::MODEL_TYPE_CLASSIFIER) {
    shape.method = text("/tei.v1.Predict/Predict{}", stream);
    shape.encode = one_for_each<tei::v1::PredictRequest>;
  }
  const auto limit = static_cast<int>(info.max_input_length());
  return pack(options, text_samples(options, local_splitter(options, limit, reranks)), shape);
}

}  // namespace fuseline::driver
