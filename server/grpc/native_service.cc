// fuseline.v1.Inference
#include "server/grpc/services.h"
#include "server/native_messages.h"

namespace fuseline::rpc {
namespace {

template <typename RequestType, auto kEntry>
CallHandle call_natively(Exchange& exchange, const RequestType& message) {
  Request request = to_request(message);  // It checks the values that the options are made of.
  return exchange.run(kEntry, std::move(request), to_options(message),
                      [&message](const auto& reply) { return to_response(message, reply); });
}

v1::ListModelsResponse list_models(const Exchange& exchange, const v1::ListModelsRequest& /*message*/) {
  return describe_models(exchange.gateway().models());
}

}  // namespace

Service native_service() {
  return {
      .descriptor = service_beside<v1::EmbedRequest>("Inference"),
      .protocol = Protocol::kNativeGrpc,
      .routes = {task("Embed", Method::kEmbed, call_natively<v1::EmbedRequest, &Engine::embed>),
                 task("Rerank", Method::kRerank, call_natively<v1::RerankRequest, &Engine::rerank>),
                 task("Classify", Method::kClassify, call_natively<v1::ClassifyRequest, &Engine::classify>),
                 task("Tag", Method::kTag, call_natively<v1::TagRequest, &Engine::tag>),
                 task("Tokenize", Method::kTokenize, call_natively<v1::TokenizeRequest, &Engine::tokenize>),
                 query("ListModels", list_models)}};
}

}  // namespace fuseline::rpc
