// The routes of Text Embeddings Inference.
#include <algorithm>
#include <numeric>

#include "server/http/routes.h"
#include "server/http/tei_fields.h"

namespace fuseline {
namespace {

void read_truncation(const Json& fields, Request& request) {
  request.truncate = fields["truncate"].boolean_or(request.truncate);
  if (const Json side = fields["truncation_direction"]; side && side.choice({"right", "left"}) == 1) {
    request.side = TruncationSide::kLeft;
  }
}

Request read_tei_request(Exchange& exchange, const Json& body, TeiTask task) {
  Request request = request_for(exchange, body, task);
  read_truncation(body, request);
  request.prompt_name = body["prompt_name"].optional_string();
  return request;
}

void write_embedding(const EmbedReply& reply, size_t input, JsonWriter& out) {
  const std::span<const float> values = reply.values(input);
  if (reply.output == EmbedOutput::kDense) {
    out.numbers(values);
    return;
  }
  out.open_list();
  if (reply.output == EmbedOutput::kTokens) {
    for (size_t at = 0; at < values.size(); at += reply.width) out.numbers(values.subspan(at, reply.width));
  } else {
    for (size_t i = 0; i < values.size(); ++i) {
      out.open_object().key("index").integer(reply.indices[input][i]);
      out.key("value").number(values[i]).close_object();
    }
  }
  out.close_list();
}

void embed_as(Exchange& exchange, const Json& body, TeiTask task, const EmbedOptions& options) {
  Request request = read_tei_request(exchange, body, task);
  request.inputs = read_inputs(exchange, body["inputs"]);
  tei_call(exchange, Method::kEmbed, &Engine::embed, std::move(request), options,
           [](const Request& /*request*/, const EmbedReply& reply, JsonWriter& out) {
             out.open_list();
             for (size_t i = 0; i < reply.inputs.size(); ++i) write_embedding(reply, i, out);
             out.close_list();
           });
}

void tei_embed(Exchange& exchange, const Json& body) {
  embed_as(exchange, body, TeiTask::kEmbed,
           {.normalize = body["normalize"].boolean_or(true),
            .dimensions = body["dimensions"].optional_count(1),
            .output = EmbedOutput::kDense});
}

void tei_embed_all(Exchange& exchange, const Json& body) {
  embed_as(exchange, body, TeiTask::kEmbedAll, {.normalize = false, .output = EmbedOutput::kTokens});
}

void tei_embed_sparse(Exchange& exchange, const Json& body) {
  embed_as(exchange, body, TeiTask::kEmbedSparse, {.normalize = false, .output = EmbedOutput::kSparse});
}

void tei_similarity(Exchange& exchange, const Json& body) {
  Request request = request_for(exchange, body, TeiTask::kEmbed);
  read_truncation(body["parameters"], request);
  request.prompt_name = body["parameters"]["prompt_name"].optional_string();
  request.inputs = {TextInput{body["inputs"]["source_sentence"].string()}};
  const Json sentences = body["inputs"]["sentences"];
  for (size_t i = 0; i < count_inputs(sentences); ++i)
    request.inputs.emplace_back(TextInput{sentences[i].string()});

  tei_call(exchange, Method::kEmbed, &Engine::embed, std::move(request),
           EmbedOptions{.normalize = true, .output = EmbedOutput::kDense},
           [](const Request& /*request*/, const EmbedReply& reply, JsonWriter& out) {
             const std::span<const float> source = reply.values(0);
             out.open_list();
             for (size_t i = 1; i < reply.inputs.size(); ++i) {
               const double cosine =
                   std::inner_product(source.begin(), source.end(), reply.values(i).begin(), 0.0);
               out.number(static_cast<float>(std::clamp(cosine, -1.0, 1.0)));
             }
             out.close_list();
           });
}

// "a", ["a"] or the pair ["a", "b"].
CallInput read_sequence(const Json& input) {
  if (input.is_string()) return TextInput{input.string()};
  if (!input.is_list() || input.size() == 0 || input.size() > 2) {
    input.reject(R"(a string, a pair of strings, or a batch such as [["a"], ["b"], ["c", "d"]])");
  }
  if (input.size() == 1) return TextInput{input[0].string()};
  return PairInput{input[0].string(), input[1].string()};
}

void write_predictions(const ClassifyReply& reply, size_t input, JsonWriter& out) {
  out.open_list();
  for (const Prediction& one : std::span(reply.predictions).subspan(input * reply.classes, reply.classes)) {
    out.open_object().key("score").number(one.score);
    out.key("label").string(reply.model->labels.at(one.index)).close_object();
  }
  out.close_list();
}

void tei_predict(Exchange& exchange, const Json& body) {
  Request request = read_tei_request(exchange, body, TeiTask::kPredict);
  const Json inputs = body["inputs"];
  const bool batch = inputs.is_list() && count_inputs(inputs) > 0 && inputs[0].is_list();
  for (size_t i = 0; i < (batch ? inputs.size() : 1); ++i) {
    request.inputs.push_back(read_sequence(batch ? inputs[i] : inputs));
  }
  tei_call(exchange, Method::kClassify, &Engine::classify, std::move(request),
           ClassifyOptions{.raw_scores = body["raw_scores"].boolean_or(false)},
           [batch](const Request& /*request*/, const ClassifyReply& reply, JsonWriter& out) {
             if (batch) out.open_list();
             for (size_t i = 0; i < reply.inputs.size(); ++i) write_predictions(reply, i, out);
             if (batch) out.close_list();
           });
}

void tei_rerank(Exchange& exchange, const Json& body) {
  Request request = read_tei_request(exchange, body, TeiTask::kRerank);
  const std::string_view query = body["query"].string();
  const Json texts = body["texts"];
  for (size_t i = 0; i < count_inputs(texts); ++i)
    request.inputs.emplace_back(PairInput{query, texts[i].string()});
  const bool return_text = body["return_text"].boolean_or(false);

  tei_call(exchange, Method::kRerank, &Engine::rerank, std::move(request),
           RerankOptions{.raw_scores = body["raw_scores"].boolean_or(false)},
           [return_text](const Request& request, const RerankReply& reply, JsonWriter& out) {
             out.open_list();
             for (const Prediction& rank : reply.ranks) {
               out.open_object().key("index").integer(rank.index);
               if (return_text)
                 out.key("text").string(std::get<PairInput>(request.inputs[rank.index]).second);
               out.key("score").number(rank.score).close_object();
             }
             out.close_list();
           });
}

void write_tokens(const Encoding& encoding, std::string_view input, JsonWriter& out) {
  out.open_list();
  for (size_t i = 0; i < encoding.ids.size(); ++i) {
    const TokenDetail& token = encoding.details[i];
    out.open_object().key("id").integer(encoding.ids[i]).key("text").string(tei_token_text(token, input));
    out.key("special").boolean(token.special);
    if (token.special) {
      out.key("start").null().key("stop").null();
    } else {
      out.key("start").integer(token.begin).key("stop").integer(token.end);
    }
    out.close_object();
  }
  out.close_list();
}

void tei_tokenize(Exchange& exchange, const Json& body) {
  Request request = request_for(exchange, body, TeiTask::kTokenize);
  request.truncate = false;
  request.prompt_name = body["prompt_name"].optional_string();
  request.inputs = read_inputs(exchange, body["inputs"]);
  tei_call(exchange, Method::kTokenize, &Engine::tokenize, std::move(request),
           TokenizeOptions{.add_special_tokens = body["add_special_tokens"].boolean_or(true)},
           [](const Request& request, const TokenizeReply& reply, JsonWriter& out) {
             out.open_list();
             for (size_t i = 0; i < reply.encodings.size(); ++i) {
               write_tokens(reply.encodings[i], std::get<TextInput>(request.inputs[i]).text, out);
             }
             out.close_list();
           });
}

void tei_decode(Exchange& exchange, const Json& body) {
  Request request = request_for(exchange, body, TeiTask::kTokenize);
  const Json ids = body["ids"];
  const bool batch = ids[0].is_list();
  for (size_t i = 0; i < (batch ? ids.size() : 1); ++i) {
    request.inputs.emplace_back(TokenInput{exchange.keep((batch ? ids[i] : ids).token_ids())});
  }
  tei_call(exchange, Method::kDecode, &Engine::decode, std::move(request),
           DecodeOptions{.skip_special_tokens = body["skip_special_tokens"].boolean_or(true)},
           [](const Request& /*request*/, const DecodeReply& reply, JsonWriter& out) {
             out.open_list();
             for (const std::string& decoded : reply.texts) out.string(decoded);
             out.close_list();
           });
}

// TEI has one model, and goes by that. Here a body that can only be for one task goes to a model for it.
void tei_any_task(Exchange& exchange, const Json& body) {
  if (body["query"] && !body["inputs"]) return tei_rerank(exchange, body);
  if (body["inputs"].is_object()) return tei_similarity(exchange, body);
  const ModelInfo& model =
      tei_model(exchange.gateway(), TeiTask::kEmbedOrPredict, body["model"].optional_string().value_or(""));
  if (!model.serves(Task::kEmbed)) return tei_predict(exchange, body);
  return model.sparse ? tei_embed_sparse(exchange, body) : tei_embed(exchange, body);
}

void tei_vertex(Exchange& exchange, const Json& body) {
  const Json instances = body["instances"];
  exchange.then([&exchange] { exchange.out().open_object().key("predictions").open_list(); });
  // Each instance is a call, whose results outlast its place in the queue, so the queue does not bound them.
  const size_t most = exchange.gateway().largest_queue();
  for (size_t i = 0; i < count_inputs(instances); ++i) {
    tei_any_task(exchange, instances[i]);
    if (exchange.inputs() <= most) continue;
    fail(Code::kInvalidArgument,
         "the instances have over {} inputs, which no queue holds; split the call, or raise "
         "--max-queued-inputs",
         most);
  }
  exchange.then([&exchange] {
    exchange.out().close_list().close_object();
    exchange.response().headers.clear();  // They are the last instance's.
  });
}

}  // namespace

std::vector<Route> tei_routes() {
  const auto post = [](std::string path, Method method, void (*handle)(Exchange&, const Json&)) {
    return Route{"POST", std::move(path), Protocol::kTeiHttp, method,
                 [handle](Exchange& exchange) { handle(exchange, exchange.body()); }};
  };
  return {post("/embed", Method::kEmbed, tei_embed),
          post("/embed_all", Method::kEmbed, tei_embed_all),
          post("/embed_sparse", Method::kEmbed, tei_embed_sparse),
          post("/similarity", Method::kEmbed, tei_similarity),
          post("/predict", Method::kClassify, tei_predict),
          post("/rerank", Method::kRerank, tei_rerank),
          post("/tokenize", Method::kTokenize, tei_tokenize),
          post("/decode", Method::kDecode, tei_decode),
          post("/", Method::kEmbed, tei_any_task),
          post("/invocations", Method::kEmbed, tei_any_task),
          post("/vertex", Method::kEmbed, tei_vertex)};
}

}  // namespace fuseline
