#include "engine/tasks.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/text_inputs.h"

namespace fuseline {
namespace {

template <typename Options, typename ReplyType>
class TaskCall : public Call {
 public:
  TaskCall(Request request, const Options& options, Callback<ReplyType> done, CallCounter& counter)
      : Call(std::move(request), counter), options_(options), done_(std::move(done)) {}

 protected:
  virtual void fill(ReplyType& reply) = 0;

  Options options_;

 private:
  void reply(Reply common) final {
    ReplyType reply{std::move(common)};
    if (reply.status.ok()) fill(reply);
    // The callback's captures go before the call counts as ended.
    std::exchange(done_, nullptr)(std::move(reply));
  }

  Callback<ReplyType> done_;
};

class EmbedCall final : public TaskCall<EmbedOptions, EmbedReply> {
 public:
  using TaskCall::TaskCall;

 private:
  bool normalizes() const override { return options_.normalize.value_or(model().info.normalizes); }

  void fill(EmbedReply& reply) override {
    reply.width = model().info.width;
    reply.vectors = std::move(rows_);
  }
};

class ClassifyCall final : public TaskCall<ClassifyOptions, ClassifyReply> {
 public:
  using TaskCall::TaskCall;

 private:
  void check_task_options() override {
    if (options_.top_k < 0) {
      fail(Code::kInvalidArgument, "top_k is {}, but must be positive, or 0 for all classes", options_.top_k);
    }
  }

  void fill(ClassifyReply& reply) override {
    const int labels = model().info.width;
    reply.classes = options_.top_k == 0 ? labels : std::min(options_.top_k, labels);
    reply.predictions.reserve(reply.inputs.size() * reply.classes);
    std::vector<int> order(labels);
    for (size_t i = 0; i < reply.inputs.size(); ++i) {
      const std::span<float> row = std::span(rows_).subspan(i * labels, labels);
      // By logit, since scores near 0 or 1 round to the same float.
      std::iota(order.begin(), order.end(), 0);
      std::ranges::partial_sort(order, order.begin() + reply.classes,
                                [row](int a, int b) { return row[a] != row[b] ? row[a] > row[b] : a < b; });
      if (!options_.raw_scores) apply_scoring(model().scoring, row);
      for (int rank = 0; rank < reply.classes; ++rank)
        reply.predictions.push_back({order[rank], row[order[rank]]});
    }
  }
};

class TokenizeCall final : public TaskCall<TokenizeOptions, TokenizeReply> {
 public:
  using TaskCall::TaskCall;

 private:
  // A token's id, details and message take far more than its text, which may be one byte.
  int64_t held_bytes() const override {
    constexpr int64_t kBytesAToken = 170;
    int64_t bytes = 0;
    for (const CallInput& input : request().inputs) {
      const int64_t size = input_bytes(input);
      bytes +=
          size +
          kBytesAToken * (request().truncate ? std::min<int64_t>(size, model().info.max_input_tokens) : size);
    }
    return bytes;
  }

  void allocate() override {
    summaries_.resize(request().inputs.size());
    encodings_.resize(request().inputs.size());
  }

  bool prepare_text(size_t index) override {
    const Encoding& encoding = encodings_[index] = encode_for_caller(*this, index, options_);
    summaries_[index] = {.tokens = static_cast<int>(encoding.ids.size()), .truncated = encoding.truncated};
    return false;
  }

  void fill(TokenizeReply& reply) override { reply.encodings = std::move(encodings_); }

  std::vector<Encoding> encodings_;
};

}  // namespace

std::shared_ptr<Call> make_call(Request request, const EmbedOptions& options, Callback<EmbedReply> done,
                                CallCounter& counter) {
  return std::make_shared<EmbedCall>(std::move(request), options, std::move(done), counter);
}

std::shared_ptr<Call> make_call(Request request, const ClassifyOptions& options, Callback<ClassifyReply> done,
                                CallCounter& counter) {
  return std::make_shared<ClassifyCall>(std::move(request), options, std::move(done), counter);
}

std::shared_ptr<Call> make_call(Request request, const TokenizeOptions& options, Callback<TokenizeReply> done,
                                CallCounter& counter) {
  return std::make_shared<TokenizeCall>(std::move(request), options, std::move(done), counter);
}

}  // namespace fuseline
