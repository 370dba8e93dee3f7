// A call of each task: what it asks of the model, and how its rows become a reply.
#pragma once

#include <memory>
#include <utility>

#include "engine/call_state.h"

namespace fuseline {

std::shared_ptr<Call> make_call(Request request, const EmbedOptions& options, Callback<EmbedReply> done,
                                CallCounter& counter);
std::shared_ptr<Call> make_call(Request request, const RerankOptions& options, Callback<RerankReply> done,
                                CallCounter& counter);
std::shared_ptr<Call> make_call(Request request, const ClassifyOptions& options, Callback<ClassifyReply> done,
                                CallCounter& counter);
std::shared_ptr<Call> make_call(Request request, const TagOptions& options, Callback<TagReply> done,
                                CallCounter& counter);
std::shared_ptr<Call> make_call(Request request, const GenerateOptions& options, Callback<GenerateReply> done,
                                CallCounter& counter);
std::shared_ptr<Call> make_call(Request request, const EncodeImageOptions& options,
                                Callback<EncodeImageReply> done, CallCounter& counter);
std::shared_ptr<Call> make_call(Request request, const DecodeLatentsOptions& options,
                                Callback<DecodeLatentsReply> done, CallCounter& counter);
std::shared_ptr<Call> make_call(Request request, const TokenizeOptions& options, Callback<TokenizeReply> done,
                                CallCounter& counter);
std::shared_ptr<Call> make_call(Request request, const DecodeOptions& options, Callback<DecodeReply> done,
                                CallCounter& counter);

// What those calls share.
template <typename Options, typename ReplyType>
class TaskCall : public Call {
 public:
  TaskCall(Request request, const Options& options, Callback<ReplyType> done, CallCounter& counter)
      : Call(std::move(request), counter), options_(options), done_(std::move(done)) {}

 protected:
  // Only for a call that succeeded, so its rows are finite. It may take them.
  virtual void fill(ReplyType& reply) = 0;

  // Throws kInvalidArgument unless every input is a `Kind`. `rule` ends the message.
  template <typename Kind>
  void require_inputs(std::string_view rule) const {
    for (size_t i = 0; i < request().inputs.size(); ++i) {
      if (!std::holds_alternative<Kind>(request().inputs[i]))
        fail(Code::kInvalidArgument, "input {} {}", i, rule);
    }
  }

  Options options_;

 private:
  void reply(Reply common) final {
    ReplyType reply{std::move(common)};
    try {
      if (reply.status.ok()) fill(reply);
    } catch (...) {
      reply.status = current_status();
    }
    // The callback's captures go before the call counts as ended.
    std::exchange(done_, nullptr)(std::move(reply));
  }

  Callback<ReplyType> done_;
};

}  // namespace fuseline
