// OpenAI's embeddings and models.
#include <algorithm>
#include <bit>
#include <ctime>

#include "server/http/routes.h"
#include "server/http/tei_fields.h"

namespace fuseline {
namespace {

static_assert(std::endian::native == std::endian::little, "base64 vectors are little-endian");

// They would be in range, and give vectors of other words.
void refuse_token_ids(const Request& request) {
  const auto is_ids = [](const CallInput& input) { return std::holds_alternative<TokenInput>(input); };
  if (std::ranges::none_of(request.inputs, is_ids)) return;
  fail(Code::kInvalidArgument,
       "input has token ids, which clients make with OpenAI's tokenizer and not with that of {}; send text "
       "(in "
       "LangChain, pass check_embedding_ctx_length=False), or serve with --openai-token-ids if they are this "
       "model's own",
       request.model);
}

void write_openai_embeddings(const EmbedReply& reply, bool base64, JsonWriter& out) {
  constexpr size_t kBytesAnItem = 64;
  out.reserve(reply.vectors.size() * (base64 ? 6 : 14) + reply.inputs.size() * kBytesAnItem);
  out.open_object().key("object").string("list").key("data").open_list();
  for (size_t i = 0; i < reply.inputs.size(); ++i) {
    const std::span<const float> values = reply.values(i);
    out.open_object().key("object").string("embedding").key("embedding");
    base64 ? out.base64({reinterpret_cast<const char*>(values.data()), values.size_bytes()})
           : out.numbers(values);
    out.key("index").integer(i).close_object();
  }
  const int64_t tokens = count_tokens(reply);
  out.close_list().key("model").string(reply.model->name).key("usage").open_object();
  out.key("prompt_tokens").integer(tokens).key("total_tokens").integer(tokens).close_object().close_object();
}

void openai_embeddings(Exchange& exchange) {
  const Json body = exchange.body();
  Request request = request_for(exchange, body, TeiTask::kEmbed);
  request.prompt_name = body["prompt_name"].optional_string();
  request.inputs = read_inputs(exchange, body["input"]);
  if (!exchange.options().openai_token_ids) refuse_token_ids(request);
  const Json format = body["encoding_format"];
  const bool base64 = format && format.choice({"float", "base64"}) == 1;
  const EmbedOptions options{.normalize = body["normalize"].boolean_or(true),
                             .dimensions = body["dimensions"].optional_count(1),
                             .output = EmbedOutput::kDense};
  tei_call(exchange, Method::kEmbed, &Engine::embed, std::move(request), options,
           [base64](const Request& /*request*/, const EmbedReply& reply, JsonWriter& out) {
             write_openai_embeddings(reply, base64, out);
           });
}

void write_openai_model(const ModelInfo& model, int64_t created, JsonWriter& out) {
  out.open_object().key("id").string(model.name).key("object").string("model");
  out.key("created").integer(created).key("owned_by").string("fuseline").close_object();
}

}  // namespace

std::vector<Route> openai_routes() {
  const int64_t started = std::time(nullptr);
  const auto list = [started](Exchange& exchange) {
    JsonWriter& out = exchange.out().open_object().key("object").string("list").key("data").open_list();
    for (const ModelInfo* model : exchange.gateway().models()) write_openai_model(*model, started, out);
    out.close_list().close_object();
  };
  const auto retrieve = [started](Exchange& exchange) {
    write_openai_model(tei_model(exchange.gateway(), TeiTask::kAny, exchange.rest()), started,
                       exchange.out());
  };
  return {{"POST", "/v1/embeddings", Protocol::kOpenai, Method::kEmbed, openai_embeddings},
          {"POST", "/embeddings", Protocol::kOpenai, Method::kEmbed, openai_embeddings},
          {"GET", "/v1/models", Protocol::kOpenai, std::nullopt, list},
          {"GET", "/v1/models/*", Protocol::kOpenai, std::nullopt, retrieve}};
}

}  // namespace fuseline
