// TEI's GET /info.
#include "server/http/routes.h"
#include "server/tei.h"

namespace fuseline {
namespace {

void write_model_type(const ModelInfo& model, TeiModelType type, JsonWriter& out) {
  out.open_object();
  if (type == TeiModelType::kEmbedding) {
    out.key("embedding").open_object();
    out.key("pooling").string(model.sparse                   ? "splade"
                              : model.pooling == "lasttoken" ? "last_token"
                                                             : model.pooling);
  } else {
    out.key(type == TeiModelType::kReranker ? "reranker" : "classifier").open_object();
    out.key("id2label").open_object();
    for (size_t i = 0; i < model.labels.size(); ++i) out.key(std::to_string(i)).string(model.labels[i]);
    out.close_object().key("label2id").open_object();
    for (size_t i = 0; i < model.labels.size(); ++i) out.any_key(model.labels[i]).integer(i);
    out.close_object();
  }
  out.close_object().close_object();
}

void write_info(Exchange& exchange) {
  const ModelInfo& model = tei_model(exchange.gateway(), TeiTask::kAny, exchange.rest());
  const TeiInfo info = tei_info(exchange.gateway(), model);
  JsonWriter& out = exchange.out().open_object();
  out.key("model_id").string(info.model_id).key("model_sha");
  info.model_sha.empty() ? out.null() : out.string(info.model_sha);
  out.key("model_dtype").string(info.model_dtype).key("served_model_name").string(model.name);
  write_model_type(model, info.model_type, out.key("model_type"));
  out.key("max_concurrent_requests").integer(info.max_concurrent_requests);
  out.key("max_input_length").integer(info.max_input_length);
  out.key("max_batch_tokens").integer(info.max_batch_tokens).key("max_batch_requests").null();
  out.key("max_client_batch_size").integer(info.max_client_batch_size);
  out.key("auto_truncate").boolean(exchange.options().auto_truncate);
  out.key("tokenization_workers").integer(info.tokenization_workers);
  out.key("version").string(info.version).key("sha").null().key("docker_label").null().close_object();
}

}  // namespace

std::vector<Route> tei_info_routes() {
  return {{.verb = "GET", .path = "/info", .handle = write_info},
          {.verb = "GET", .path = "/info/*", .handle = write_info}};
}

}  // namespace fuseline
