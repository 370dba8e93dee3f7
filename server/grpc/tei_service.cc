// The services of tei.v1. A method and its streaming twin share a handler.
#include <algorithm>
#include <array>
#include <limits>

#include "server/grpc/services.h"
#include "server/tei.h"
#include "tei/v1/tei.pb.h"

namespace fuseline::rpc {
namespace {

namespace tei = ::tei::v1;

grpc::StatusCode tei_code(Code code) {
  // What gRPC itself has a word for keeps it.
  if (code == Code::kCancelled || code == Code::kDeadlineExceeded || code == Code::kPermissionDenied) {
    return grpc_code(code);
  }
  constexpr std::array kCodes = {grpc::INVALID_ARGUMENT, grpc::RESOURCE_EXHAUSTED, grpc::FAILED_PRECONDITION,
                                 grpc::UNAVAILABLE};
  return kCodes.at(static_cast<size_t>(tei_error(code)));
}

template <typename RequestType>
Request tei_request(const Exchange& exchange, TeiTask task, const RequestType& message,
                    std::vector<CallInput> inputs) {
  Request request{.model = tei_model(exchange.gateway(), task, exchange.origin().model).name,
                  .inputs = std::move(inputs),
                  .truncate = false};
  if constexpr (requires { message.truncate(); }) {
    const int direction = message.truncation_direction();
    if (!tei::TruncationDirection_IsValid(direction)) {
      fail(Code::kInvalidArgument, "truncation_direction is {}, but must be 0 for right or 1 for left",
           direction);
    }
    request.truncate = message.truncate();
    request.side =
        direction == tei::TRUNCATION_DIRECTION_LEFT ? TruncationSide::kLeft : TruncationSide::kRight;
  }
  if constexpr (requires { message.prompt_name(); }) {
    if (message.has_prompt_name()) request.prompt_name = message.prompt_name();
  }
  return request;
}

// TEI gives a call's cost twice: in the response, and in the headers.
template <typename ResponseType>
Answer with_cost(ResponseType& response, const TeiCost& cost) {
  tei::Metadata& metadata = *response.mutable_metadata();
  metadata.set_compute_chars(cost.characters);
  metadata.set_compute_tokens(cost.tokens);
  metadata.set_total_time_ns(cost.timings.total.count());
  metadata.set_tokenization_time_ns(cost.timings.preprocess.count());
  metadata.set_queue_time_ns(cost.timings.queue.count());
  metadata.set_inference_time_ns(cost.timings.compute.count());
  Answer answer(response);
  answer.headers = cost.headers();
  return answer;
}

// `Exchange::run` for a response that says what it cost. `fill(reply, response)` adds the results.
template <typename ResponseType, typename Options, typename ReplyType, typename Fill>
CallHandle run_costed(Exchange& exchange, Exchange::Entry<Options, ReplyType> entry, Request request,
                      const Options& options, Fill fill) {
  const int64_t characters = count_characters(request);
  return exchange.run(entry, std::move(request), options, [characters, fill](const ReplyType& reply) {
    ResponseType response;
    fill(reply, response);
    return with_cost(response, {characters, count_tokens(reply), reply.timings});
  });
}

tei::InfoResponse info(const Exchange& exchange, const tei::InfoRequest& /*message*/) {
  const Gateway& gateway = exchange.gateway();
  const TeiInfo facts = tei_info(gateway, tei_model(gateway, TeiTask::kAny, exchange.origin().model));
  tei::InfoResponse response;
  response.set_version(facts.version);
  response.set_model_id(facts.model_id);
  if (!facts.model_sha.empty()) response.set_model_sha(facts.model_sha);
  response.set_model_dtype(facts.model_dtype);
  response.set_model_type(static_cast<tei::ModelType>(facts.model_type));
  response.set_max_concurrent_requests(facts.max_concurrent_requests);
  response.set_max_input_length(facts.max_input_length);
  response.set_max_batch_tokens(facts.max_batch_tokens);
  response.set_max_client_batch_size(facts.max_client_batch_size);
  response.set_tokenization_workers(facts.tokenization_workers);
  return response;
}

CallHandle embed(Exchange& exchange, const tei::EmbedRequest& message) {
  EmbedOptions options{.normalize = !message.has_normalize() || message.normalize(),
                       .output = EmbedOutput::kDense};
  if (message.has_dimensions()) {
    options.dimensions = std::min<uint32_t>(message.dimensions(), std::numeric_limits<int>::max());
  }
  return run_costed<tei::EmbedResponse>(
      exchange, &Engine::embed,
      tei_request(exchange, TeiTask::kEmbed, message, {TextInput{message.inputs()}}), options,
      [](const EmbedReply& reply, tei::EmbedResponse& response) {
        response.mutable_embeddings()->Add(reply.vectors.data(), reply.vectors.data() + reply.width);
      });
}

CallHandle embed_sparse(Exchange& exchange, const tei::EmbedSparseRequest& message) {
  return run_costed<tei::EmbedSparseResponse>(
      exchange, &Engine::embed,
      tei_request(exchange, TeiTask::kEmbedSparse, message, {TextInput{message.inputs()}}),
      EmbedOptions{.normalize = false, .output = EmbedOutput::kSparse},
      [](const EmbedReply& reply, tei::EmbedSparseResponse& response) {
        for (size_t i = 0; i < reply.indices[0].size(); ++i) {
          tei::SparseValue& value = *response.add_sparse_embeddings();
          value.set_index(reply.indices[0][i]);
          value.set_value(reply.ragged[0][i]);
        }
      });
}

CallHandle embed_all(Exchange& exchange, const tei::EmbedAllRequest& message) {
  return run_costed<tei::EmbedAllResponse>(
      exchange, &Engine::embed,
      tei_request(exchange, TeiTask::kEmbedAll, message, {TextInput{message.inputs()}}),
      EmbedOptions{.normalize = false, .output = EmbedOutput::kTokens},
      [](const EmbedReply& reply, tei::EmbedAllResponse& response) {
        for (std::span<const float> rest = reply.values(0); !rest.empty(); rest = rest.subspan(reply.width)) {
          response.add_token_embeddings()->mutable_embeddings()->Add(rest.data(), rest.data() + reply.width);
        }
      });
}

CallInput to_classify(const tei::PredictRequest& message) { return TextInput{message.inputs()}; }

CallInput to_classify(const tei::PredictPairRequest& message) {
  if (message.inputs_size() == 1) return TextInput{message.inputs(0)};
  if (message.inputs_size() == 2) return PairInput{message.inputs(0), message.inputs(1)};
  fail(Code::kInvalidArgument, "inputs has {} texts, but must have one, or the two of a pair",
       message.inputs_size());
}

template <typename RequestType>
CallHandle predict(Exchange& exchange, const RequestType& message) {
  return run_costed<tei::PredictResponse>(
      exchange, &Engine::classify, tei_request(exchange, TeiTask::kPredict, message, {to_classify(message)}),
      ClassifyOptions{.raw_scores = message.raw_scores()},
      [](const ClassifyReply& reply, tei::PredictResponse& response) {
        for (const Prediction& found : reply.predictions) {
          tei::Prediction& prediction = *response.add_predictions();
          prediction.set_score(found.score);
          prediction.set_label(reply.model->labels.at(found.index));
        }
      });
}

CallHandle rerank(Exchange& exchange, const tei::RerankRequest& message) {
  check_client_batch(exchange.gateway(), message.texts_size());
  std::vector<CallInput> pairs;
  pairs.reserve(message.texts_size());
  for (const std::string& one : message.texts()) pairs.emplace_back(PairInput{message.query(), one});
  return run_costed<tei::RerankResponse>(exchange, &Engine::rerank,
                                         tei_request(exchange, TeiTask::kRerank, message, std::move(pairs)),
                                         RerankOptions{.raw_scores = message.raw_scores()},
                                         [&message](const RerankReply& reply, tei::RerankResponse& response) {
                                           for (const Prediction& found : reply.ranks) {
                                             tei::Rank& rank = *response.add_ranks();
                                             rank.set_index(found.index);
                                             rank.set_score(found.score);
                                             if (message.return_text())
                                               rank.set_text(message.texts(found.index));
                                           }
                                         });
}

// The logit of one message of RerankStream, for `Ranking`.
CallHandle score_pair(Exchange& exchange, const tei::RerankStreamRequest& message) {
  return run_costed<tei::RerankResponse>(
      exchange, &Engine::rerank,
      tei_request(exchange, TeiTask::kRerank, message, {PairInput{message.query(), message.text()}}),
      RerankOptions{.raw_scores = true}, [](const RerankReply& reply, tei::RerankResponse& response) {
        response.add_ranks()->set_score(reply.ranks[0].score);
      });
}

// As in TEI, --max-client-batch-size does not hold for a stream.
class Ranking final : public Collector {
 public:
  void add(const Exchange& exchange) override {
    const auto& message = google::protobuf::DynamicCastMessage<tei::RerankStreamRequest>(exchange.request());
    if (all_.ranks().empty()) {
      raw_scores_ = message.raw_scores();
      return_text_ = message.return_text();
    }
    bytes_ += kBytesARank + (return_text_ ? message.text().size() : 0);
    if (bytes_ > kMostBytes) {
      fail(Code::kInvalidArgument,
           "the ranking would pass {} MiB; split the stream, or leave return_text out", kMostBytes >> 20);
    }

    tei::RerankResponse one;
    exchange.outcome().parse_into(one);
    tei::Rank& rank = *all_.add_ranks();
    rank.set_index(all_.ranks_size() - 1);
    rank.set_score(one.ranks(0).score());
    if (return_text_) rank.set_text(message.text());
    add_cost(one.metadata());
  }

  Answer conclude() override {
    auto& ranks = *all_.mutable_ranks();
    if (ranks.empty()) fail(Code::kInvalidArgument, "the stream has no texts; send at least one");
    // By logit, since scores near 0 or 1 round to the same float.
    std::stable_sort(ranks.pointer_begin(), ranks.pointer_end(),
                     [](const tei::Rank* a, const tei::Rank* b) { return a->score() > b->score(); });
    for (tei::Rank& rank : ranks) {
      float score = rank.score();
      apply_scoring(raw_scores_ ? Scoring::kRaw : Scoring::kSigmoid, {&score, 1});
      rank.set_score(score);
    }
    // The texts ran side by side, so each stage's time is their mean, as in TEI.
    Timings& times = cost_.timings;
    for (Duration* stage : {&times.preprocess, &times.queue, &times.compute}) *stage /= ranks.size();
    times.total = Clock::real().now() - began_;
    return with_cost(all_, cost_);
  }

 private:
  static constexpr size_t kBytesARank = 64;
  static constexpr size_t kMostBytes = 64 << 20;

  void add_cost(const tei::Metadata& more) {
    cost_.characters += more.compute_chars();
    cost_.tokens += more.compute_tokens();
    cost_.timings.preprocess += Duration(more.tokenization_time_ns());
    cost_.timings.queue += Duration(more.queue_time_ns());
    cost_.timings.compute += Duration(more.inference_time_ns());
  }

  const TimePoint began_ = Clock::real().now();
  tei::RerankResponse all_;
  TeiCost cost_;
  size_t bytes_ = 0;
  bool raw_scores_ = false;
  bool return_text_ = false;
};

CallHandle tokenize(Exchange& exchange, const tei::EncodeRequest& message) {
  return exchange.run(&Engine::tokenize,
                      tei_request(exchange, TeiTask::kTokenize, message, {TextInput{message.inputs()}}),
                      TokenizeOptions{.add_special_tokens = message.add_special_tokens()},
                      [&message](const TokenizeReply& reply) {
                        const Encoding& encoding = reply.encodings[0];
                        tei::EncodeResponse response;
                        for (size_t i = 0; i < encoding.ids.size(); ++i) {
                          const TokenDetail& detail = encoding.details[i];
                          tei::SimpleToken& token = *response.add_tokens();
                          token.set_id(encoding.ids[i]);
                          token.set_text(tei_token_text(detail, message.inputs()));
                          token.set_special(detail.special);
                          if (detail.special) continue;
                          token.set_start(detail.begin);
                          token.set_stop(detail.end);
                        }
                        return response;
                      });
}

CallHandle decode(Exchange& exchange, const tei::DecodeRequest& message) {
  const auto huge = std::ranges::find_if(message.ids(), [](uint32_t id) { return id > INT32_MAX; });
  if (huge != message.ids().end()) {
    fail(Code::kInvalidArgument, "the token id {} at position {} is beyond any vocabulary", *huge,
         huge - message.ids().begin());
  }
  const std::span ids(reinterpret_cast<const int32_t*>(message.ids().data()), message.ids().size());
  return exchange.run(&Engine::decode, tei_request(exchange, TeiTask::kTokenize, message, {TokenInput{ids}}),
                      DecodeOptions{.skip_special_tokens = message.skip_special_tokens()},
                      [](const DecodeReply& reply) {
                        tei::DecodeResponse response;
                        response.set_text(reply.texts[0]);
                        return response;
                      });
}

}  // namespace

std::vector<Service> tei_services() {
  const auto service = [](std::string_view name, TeiTask needs, std::vector<Route> routes) {
    return Service{.descriptor = service_beside<tei::InfoRequest>(name),
                   .protocol = Protocol::kTeiGrpc,
                   .routes = std::move(routes),
                   .fits = [needs](const ModelInfo& model) { return tei_fits(model, needs); },
                   .code = tei_code};
  };
  Route rerank_stream = task("RerankStream", Method::kRerank, score_pair);
  rerank_stream.collect = []() -> std::unique_ptr<Collector> { return std::make_unique<Ranking>(); };

  using enum Method;
  return {service("Info", TeiTask::kAny, {query("Info", info)}),
          service("Embed", TeiTask::kEmbed,
                  {task("Embed", kEmbed, embed), task("EmbedStream", kEmbed, embed),
                   task("EmbedSparse", kEmbed, embed_sparse), task("EmbedSparseStream", kEmbed, embed_sparse),
                   task("EmbedAll", kEmbed, embed_all), task("EmbedAllStream", kEmbed, embed_all)}),
          service("Predict", TeiTask::kPredict,
                  {task("Predict", kClassify, predict<tei::PredictRequest>),
                   task("PredictStream", kClassify, predict<tei::PredictRequest>),
                   task("PredictPair", kClassify, predict<tei::PredictPairRequest>),
                   task("PredictPairStream", kClassify, predict<tei::PredictPairRequest>)}),
          service("Rerank", TeiTask::kRerank, {task("Rerank", kRerank, rerank), rerank_stream}),
          service("Tokenize", TeiTask::kTokenize,
                  {task("Tokenize", kTokenize, tokenize), task("TokenizeStream", kTokenize, tokenize),
                   task("Decode", kDecode, decode), task("DecodeStream", kDecode, decode)})};
}

}  // namespace fuseline::rpc
