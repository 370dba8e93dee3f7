// Classify and Rerank: logits to scores, the best first.
#include <algorithm>
#include <numeric>

#include "engine/tasks.h"

namespace fuseline {
namespace {

// How many of `all` to return.
int settle_count(std::string_view option, int asked, size_t all) {
  if (asked < 0) fail(Code::kInvalidArgument, "{} is {}, but must be positive, or 0 for all", option, asked);
  return static_cast<int>(asked == 0 ? all : std::min<size_t>(asked, all));
}

// Appends the `count` best, and overwrites `logits`. They are ordered by logit, since scores near 0 or 1
// round to the same float.
void append_best(std::span<float> logits, Scoring scoring, int count, std::vector<Prediction>& best) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::partial_sort(order, order.begin() + count, [logits](int a, int b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  });
  apply_scoring(scoring, logits);
  for (const int index : std::span(order).first(count)) best.push_back({index, logits[index]});
}

class ClassifyCall final : public TaskCall<ClassifyOptions, ClassifyReply> {
 public:
  using TaskCall::TaskCall;

 private:
  void settle_options() override {
    options_.top_k = settle_count("top_k", options_.top_k, model().info.width);
  }

  void fill(ClassifyReply& reply) override {
    const ModelInfo& info = model().info;
    reply.classes = options_.top_k;
    reply.predictions.reserve(reply.inputs.size() * reply.classes);
    for (std::span<float> rest = rows_; !rest.empty(); rest = rest.subspan(info.width)) {
      append_best(rest.first(info.width), options_.raw_scores ? Scoring::kRaw : info.scoring, reply.classes,
                  reply.predictions);
    }
  }
};

class RerankCall final : public TaskCall<RerankOptions, RerankReply> {
 public:
  using TaskCall::TaskCall;

 private:
  void settle_options() override {
    require_inputs<PairInput>("is not a pair, but reranking needs a query and a text");
    options_.top_n = settle_count("top_n", options_.top_n, request().inputs.size());
  }

  void fill(RerankReply& reply) override {
    reply.ranks.reserve(options_.top_n);
    append_best(rows_, options_.raw_scores ? Scoring::kRaw : Scoring::kSigmoid, options_.top_n, reply.ranks);
  }
};

}  // namespace

std::shared_ptr<Call> make_call(Request request, const ClassifyOptions& options, Callback<ClassifyReply> done,
                                CallCounter& counter) {
  return std::make_shared<ClassifyCall>(std::move(request), options, std::move(done), counter);
}

std::shared_ptr<Call> make_call(Request request, const RerankOptions& options, Callback<RerankReply> done,
                                CallCounter& counter) {
  return std::make_shared<RerankCall>(std::move(request), options, std::move(done), counter);
}

}  // namespace fuseline
