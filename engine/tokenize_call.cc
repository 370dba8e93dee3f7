// Tokenize: the one call that needs no device.
#include "engine/tasks.h"
#include "engine/text_inputs.h"

namespace fuseline {
namespace {

class TokenizeCall final : public TaskCall<TokenizeOptions, TokenizeReply> {
 public:
  using TaskCall::TaskCall;

 private:
  void settle_options() override {
    if (const size_t image = next_image(0); image < request().inputs.size()) {
      fail(Code::kInvalidArgument, "input {} is an image, which has no tokens to show; send a text or a pair",
           image);
    }
  }

  // A token's id, details and message take far more than its text, which may be one byte.
  int64_t result_bytes(size_t index) const override {
    constexpr int64_t kBytesAToken = 170;
    return kBytesAToken * (request().truncate ? most_tokens(index) : input_bytes(index));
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

std::shared_ptr<Call> make_call(Request request, const TokenizeOptions& options, Callback<TokenizeReply> done,
                                CallCounter& counter) {
  return std::make_shared<TokenizeCall>(std::move(request), options, std::move(done), counter);
}

}  // namespace fuseline
