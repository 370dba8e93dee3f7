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

CallHandle generate_stream(Exchange& exchange, const v1::GenerateRequest& message) {
  Request request = to_request(message);
  GenerateOptions options = to_options(message);
  options.feed = std::make_shared<GenerationFeed>([&exchange] { exchange.on_piece(); });
  exchange.stream_from([feed = options.feed]() -> std::optional<Answer> { return take_piece(*feed); });
  return exchange.run(&Engine::generate, std::move(request), options,
                      [&message](const GenerateReply& reply) { return to_response(message, reply); });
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
                 task("Generate", Method::kGenerate, call_natively<v1::GenerateRequest, &Engine::generate>),
                 task("GenerateStream", Method::kGenerate, generate_stream),
                 task("EncodeImage", Method::kEncodeImage,
                      call_natively<v1::EncodeImageRequest, &Engine::encode_image>),
                 task("DecodeLatents", Method::kDecodeLatents,
                      call_natively<v1::DecodeLatentsRequest, &Engine::decode_latents>),
                 task("Tokenize", Method::kTokenize, call_natively<v1::TokenizeRequest, &Engine::tokenize>),
                 query("ListModels", list_models)}};
}

}  // namespace fuseline::rpc
