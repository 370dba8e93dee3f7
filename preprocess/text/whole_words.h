// A shortcut for the commonest words.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "preprocess/text/aligned_text.h"

namespace fuseline::tokenize {

// A word that is spelt like a token nearly always becomes just that token, but only the model can tell. This
// remembers, by id, for which tokens it has. Any number of threads may use it.
class WholeWords {
 public:
  explicit WholeWords(size_t tokens) : seen_(tokens) {}

  // `id` may be kNoToken.
  bool has(int32_t id) const {
    return has_room(id) && seen_[static_cast<size_t>(id)].load(std::memory_order_relaxed);
  }

  // `tokens` are what the model made of a word of `size` bytes, spelt like `id`.
  void note(int32_t id, size_t size, std::span<const Piece> tokens) const {
    if (has_room(id) && tokens.size() == 1 && tokens[0].id == id && tokens[0].end == size) {
      seen_[static_cast<size_t>(id)].store(true, std::memory_order_relaxed);
    }
  }

 private:
  bool has_room(int32_t id) const { return static_cast<size_t>(id) < seen_.size(); }

  mutable std::vector<std::atomic<bool>> seen_;
};

}  // namespace fuseline::tokenize
