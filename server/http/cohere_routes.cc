// Reranking in the form that Cohere began, and that Jina and vLLM share.
#include "server/http/routes.h"
#include "server/http/tei_fields.h"

namespace fuseline {
namespace {

// Which field of a document that is an object holds its text.
std::string_view ranked_field(const Json& rank_fields) {
  if (!rank_fields) return "text";
  if (rank_fields.size() != 1) rank_fields.reject("a list of one field (join several into one text)");
  return rank_fields[0].string();
}

void write_results(const Request& request, const RerankReply& reply, bool documents, JsonWriter& out) {
  out.open_object().key("model").string(reply.model->name).key("results").open_list();
  for (const Prediction& rank : reply.ranks) {
    out.open_object().key("index").integer(rank.index).key("relevance_score").number(rank.score);
    if (documents) {
      out.key("document").open_object();
      out.key("text").string(std::get<PairInput>(request.inputs[rank.index]).second).close_object();
    }
    out.close_object();
  }
  out.close_list().key("usage").open_object().key("total_tokens").integer(count_tokens(reply));
  out.close_object().close_object();
}

void cohere_rerank(Exchange& exchange) {
  const Json body = exchange.body();
  Request request = request_for(exchange, body, TeiTask::kRerank);
  request.prompt_name = body["prompt_name"].optional_string();
  const std::string_view query = body["query"].string();
  const std::string_view field = ranked_field(body["rank_fields"]);
  const Json documents = body["documents"];
  for (size_t i = 0; i < count_inputs(documents); ++i) {
    const Json document = documents[i];
    request.inputs.emplace_back(
        PairInput{query, (document.is_object() ? document[field] : document).string()});
  }
  const bool return_documents = body["return_documents"].boolean_or(false);
  tei_call(exchange, Method::kRerank, &Engine::rerank, std::move(request),
           RerankOptions{.top_n = body["top_n"].optional_count(0).value_or(0)},
           [return_documents](const Request& request, const RerankReply& reply, JsonWriter& out) {
             write_results(request, reply, return_documents, out);
           });
}

}  // namespace

std::vector<Route> cohere_routes() {
  return {{"POST", "/v1/rerank", Protocol::kCohere, Method::kRerank, cohere_rerank},
          {"POST", "/v2/rerank", Protocol::kCohere, Method::kRerank, cohere_rerank}};
}

}  // namespace fuseline
