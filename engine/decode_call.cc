// Decode: token ids back to text, with no device.
#include <algorithm>

#include "engine/tasks.h"
#include "engine/text_inputs.h"

namespace fuseline {
namespace {

class DecodeCall final : public TaskCall<DecodeOptions, DecodeReply> {
 public:
  using TaskCall::TaskCall;

 private:
  std::span<const int32_t> ids(size_t index) const {
    return std::get<TokenInput>(request().inputs[index]).ids;
  }

  void settle_options() override {
    require_inputs<TokenInput>("is not token ids; only those can be decoded");
  }

  // Each token is a string of its own until they are joined.
  int64_t result_bytes(size_t index) const override {
    constexpr int64_t kBytesAToken = 48;
    return kBytesAToken * std::ssize(ids(index));
  }

  void allocate() override {
    summaries_.resize(request().inputs.size());
    texts_.resize(request().inputs.size());
  }

  bool prepare_text(size_t index) override {
    const TextReader& reader = model().reader();
    const int vocabulary = std::max(reader.rules.tables.vocabulary, reader.tokenizer.vocabulary_size());
    require_below(ids(index), vocabulary, "token id", *this, index);
    texts_[index] = reader.tokenizer.decode(ids(index), options_.skip_special_tokens);
    summaries_[index] = {.tokens = static_cast<int>(ids(index).size())};
    return false;
  }

  void fill(DecodeReply& reply) override { reply.texts = std::move(texts_); }

  std::vector<std::string> texts_;
};

}  // namespace

std::shared_ptr<Call> make_call(Request request, const DecodeOptions& options, Callback<DecodeReply> done,
                                CallCounter& counter) {
  return std::make_shared<DecodeCall>(std::move(request), options, std::move(done), counter);
}

}  // namespace fuseline
