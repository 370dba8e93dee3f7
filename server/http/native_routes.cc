// Each method of fuseline.v1.Inference, at the path that gRPC gives it.
#include "server/http/proto_json.h"
#include "server/http/routes.h"
#include "server/native_messages.h"

namespace fuseline {
namespace {

constexpr std::string_view kNativePath = "/fuseline.v1.Inference/";

template <typename RequestMessage, typename Options, typename ReplyType>
Route native_route(std::string_view name, Method method, EngineEntry<Options, ReplyType> entry,
                   void (*adapt)(Exchange&, Options&) = nullptr) {
  const auto handle = [method, entry, adapt](Exchange& exchange) {
    auto& message = exchange.keep(RequestMessage());
    read_message(exchange.body(), message);
    exchange.forget_body();
    Request request = to_request(message);
    Options options = to_options(message);
    if (adapt != nullptr) adapt(exchange, options);
    exchange.call(method, entry, std::move(request), options,
                  [&](const Request& /*request*/, const ReplyType& reply) {
                    write_message(to_response(message, reply), exchange.out());
                  });
  };
  return {"POST", text("{}{}", kNativePath, name), Protocol::kNativeHttp, method, handle};
}

void in_pieces(Exchange& exchange, GenerateOptions& options) {
  options.feed = std::make_shared<GenerationFeed>([&exchange] { exchange.notify(); });
  exchange.stream_from([&exchange, feed = options.feed] {
    if (const auto piece = take_piece(*feed)) write_message(*piece, exchange.out());
  });
}

Route list_models_route(std::string_view verb) {
  return {verb, text("{}ListModels", kNativePath), Protocol::kNativeHttp, std::nullopt,
          [](Exchange& exchange) {
            write_message(describe_models(exchange.gateway().models()), exchange.out());
          }};
}

}  // namespace

std::vector<Route> native_routes() {
  return {
      native_route<v1::EmbedRequest>("Embed", Method::kEmbed, &Engine::embed),
      native_route<v1::RerankRequest>("Rerank", Method::kRerank, &Engine::rerank),
      native_route<v1::ClassifyRequest>("Classify", Method::kClassify, &Engine::classify),
      native_route<v1::TagRequest>("Tag", Method::kTag, &Engine::tag),
      native_route<v1::GenerateRequest>("Generate", Method::kGenerate, &Engine::generate),
      native_route<v1::GenerateRequest>("GenerateStream", Method::kGenerate, &Engine::generate, in_pieces),
      native_route<v1::EncodeImageRequest>("EncodeImage", Method::kEncodeImage, &Engine::encode_image),
      native_route<v1::DecodeLatentsRequest>("DecodeLatents", Method::kDecodeLatents,
                                             &Engine::decode_latents),
      native_route<v1::TokenizeRequest>("Tokenize", Method::kTokenize, &Engine::tokenize),
      list_models_route("POST"),
      list_models_route("GET")};
}

}  // namespace fuseline
