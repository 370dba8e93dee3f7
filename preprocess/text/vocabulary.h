// Token spellings and their ids, in both directions.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "preprocess/text/aligned_text.h"

namespace fuseline::tokenize {

class Vocabulary {
 public:
  struct Entry {
    std::string spelling;
    int32_t id = 0;
  };

  // Of equal spellings, `find` gives the last. Ids may have gaps; throws kDataLoss if one is used twice.
  explicit Vocabulary(std::vector<Entry> entries);

  // The id, or kNoToken.
  int32_t find(std::string_view spelling) const {
    const uint64_t key = key_of(spelling);
    if (!maybe_present_[filter_bit(key)]) return kNoToken;
    for (size_t index = first_slot(key); slots_[index].size != 0; index = (index + 1) & mask_) {
      const Slot& slot = slots_[index];
      if (slot.key != key || slot.size != spelling.size()) continue;
      if (spelling.size() <= sizeof key || this->spelling(slot.id) == spelling) return slot.id;
    }
    return kNoToken;
  }

  // Starts to load what `find` will read.
  void prefetch(std::string_view spelling) const {
    __builtin_prefetch(&slots_[first_slot(key_of(spelling))]);
  }

  // Empty if no entry has the id.
  std::string_view spelling(int32_t id) const;

  // In order of id.
  const std::vector<Entry>& entries() const { return entries_; }
  // In bytes.
  size_t longest_spelling() const { return longest_; }

 private:
  static constexpr int kFilterShift = 2;

  // Cache misses are most of a lookup's cost, so a short spelling is settled by its slot alone.
  struct Slot {
    uint64_t key = 0;
    uint32_t size = 0;  // 0 in a free slot.
    int32_t id = kNoToken;
  };

  // Among spellings of one size up to 8 bytes, each has a key of its own. Longer ones are hashed.
  static uint64_t key_of(std::string_view spelling) {
    const size_t size = spelling.size();
    if (size == 0 || size > sizeof(uint64_t)) return std::hash<std::string_view>{}(spelling);
    // Reads that overlap cover every byte with no loop, whose end the CPU would mispredict.
    if (size >= 4) return (load<uint32_t>(spelling, 0) << 32) | load<uint32_t>(spelling, size - 4);
    return (load<uint8_t>(spelling, 0) << 16) | (load<uint8_t>(spelling, size / 2) << 8) |
           load<uint8_t>(spelling, size - 1);
  }

  template <typename Word>
  static uint64_t load(std::string_view bytes, size_t position) {
    Word word = 0;
    std::memcpy(&word, &bytes[position], sizeof word);
    return word;
  }

  // Fibonacci hashing: the top bits of the product depend on the whole key.
  size_t filter_bit(uint64_t key) const {
    return (key * 0x9E3779B97F4A7C15U) >> (std::countl_zero(mask_) - kFilterShift);
  }
  size_t first_slot(uint64_t key) const { return filter_bit(key) >> kFilterShift; }

  std::vector<Entry> entries_;
  std::vector<Slot> slots_;  // Open addressing, at most half full.
  // Four bits a slot, few enough to stay in the cache. They turn away most of a subword search's misses.
  std::vector<bool> maybe_present_;
  uint64_t mask_ = 0;
  size_t longest_ = 0;
};

}  // namespace fuseline::tokenize
