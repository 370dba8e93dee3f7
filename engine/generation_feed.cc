#include "engine/generation_feed.h"

namespace fuseline {

void GenerationFeed::open(const ModelInfo& model, const Tokenizer& tokenizer, size_t inputs) {
  const std::scoped_lock lock(reading_, mutex_);
  model_ = &model;
  texts_.assign(inputs, TextStream(tokenizer));
  unfinished_ = inputs;
}

void GenerationFeed::add(int index, int32_t id, int count, FinishReason finish, InputSummary input) {
  std::unique_lock lock(mutex_);
  const bool had_none = news_.empty();
  Generation& piece = news_[index];
  piece.index = index;
  piece.ids.push_back(id);
  if (finish != FinishReason::kNone) {
    piece.finish = finish;
    piece.new_tokens = count;
    piece.input = input;
    --unfinished_;
  }
  const bool tell = had_none && unfinished_ > 0;
  lock.unlock();
  if (tell) on_news_();
}

std::vector<Generation> GenerationFeed::take(bool rest) {
  const std::scoped_lock reading(reading_);
  std::map<int, Generation> news;
  if (const std::scoped_lock lock(mutex_); rest || unfinished_ > 0) news.swap(news_);
  std::vector<Generation> pieces;
  pieces.reserve(news.size());
  for (auto& [index, piece] : news) {
    piece.text = texts_[index].add(piece.ids, piece.finish != FinishReason::kNone);
    pieces.push_back(std::move(piece));
  }
  return pieces;
}

}  // namespace fuseline
