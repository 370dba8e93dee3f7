// Tag: each token's logits to entities.
#include "engine/entities.h"
#include "engine/tasks.h"
#include "engine/text_inputs.h"

namespace fuseline {
namespace {

class TagCall final : public TaskCall<TagOptions, TagReply> {
 public:
  using TaskCall::TaskCall;

 private:
  void settle_options() override {
    require_inputs<TextInput>("is not a single text, but entities are spans of one; send a text");
  }

  // Every token may be a word, and every word an entity.
  int64_t result_bytes(size_t index) const override {
    return Call::result_bytes(index) + most_tokens(index) * int64_t{sizeof(Word) + sizeof(Entity)};
  }

  void allocate() override {
    Call::allocate();
    words_.resize(request().inputs.size());
  }

  bool prepare_text(size_t index) override {
    Encoding encoding = encode_for_model(*this, index, /*details=*/true);
    words_[index] =
        find_words(std::get<TextInput>(request().inputs[index]).text, encoding, model().reader().tokenizer);
    set_tokens(index, std::move(encoding));
    return true;
  }

  void fill(TagReply& reply) override {
    reply.taggings.resize(words_.size());
    for (size_t i = 0; i < words_.size(); ++i) {
      reply.taggings[i].entities = find_entities(words_[i], token_rows_[i], model().info.labels);
      if (options_.token_logits) reply.taggings[i].logits = std::move(token_rows_[i]);
    }
  }

  std::vector<std::vector<Word>> words_;  // For each input.
};

}  // namespace

std::shared_ptr<Call> make_call(Request request, const TagOptions& options, Callback<TagReply> done,
                                CallCounter& counter) {
  return std::make_shared<TagCall>(std::move(request), options, std::move(done), counter);
}

}  // namespace fuseline
