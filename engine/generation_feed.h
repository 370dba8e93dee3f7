// Where a generation's tokens wait for their reader.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/call.h"
#include "preprocess/text_stream.h"

namespace fuseline {

// Executors only add ids, and never wait for the reader, who makes the text. One that falls behind gets
// longer pieces, so it costs no more memory than the whole result. Thread-safe.
class GenerationFeed {
 public:
  // `on_news` runs when `take` comes to have something, on an executor's thread and before the call's
  // callback. It must not throw or block.
  explicit GenerationFeed(std::function<void()> on_news = [] {}) : on_news_(std::move(on_news)) {}

  // A piece for each input that has new tokens, in their order. Once every input has finished it gives
  // nothing: the last pieces are in the call's reply.
  std::vector<Generation> take() { return take(/*rest=*/false); }
  // Set before there is anything to take.
  const ModelInfo& model() const { return *model_; }

  // For the call.
  void open(const ModelInfo& model, const Tokenizer& tokenizer, size_t inputs);
  // `count` is the token's number, from 1.
  void add(int index, int32_t id, int count, FinishReason finish, InputSummary input);
  std::vector<Generation> take_rest() { return take(/*rest=*/true); }

 private:
  std::vector<Generation> take(bool rest);

  const std::function<void()> on_news_;
  const ModelInfo* model_ = nullptr;

  std::mutex reading_;             // Taken before `mutex_`.
  std::vector<TextStream> texts_;  // One an input.

  std::mutex mutex_;
  std::map<int, Generation> news_;  // With no text yet.
  size_t unfinished_ = 0;
};

}  // namespace fuseline
