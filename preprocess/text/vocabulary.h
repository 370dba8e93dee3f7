// Token spellings and their ids, in both directions.
#pragma once

#include <cstddef>
#include <cstdint>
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

  // The spellings must differ. Ids may have gaps.
  explicit Vocabulary(std::vector<Entry> entries);

  // The id, or kNoToken.
  int32_t find(std::string_view spelling) const {
    const size_t hash = std::hash<std::string_view>{}(spelling);
    for (size_t slot = hash & mask_; slots_[slot].entry != kEmpty; slot = (slot + 1) & mask_) {
      if (slots_[slot].tag != tag(hash)) continue;
      const Entry& entry = entries_[slots_[slot].entry];
      if (entry.spelling == spelling) return entry.id;
    }
    return kNoToken;
  }

  // Empty if no entry has the id.
  std::string_view spelling(int32_t id) const;

  // In order of id.
  const std::vector<Entry>& entries() const { return entries_; }
  // In bytes.
  size_t longest_spelling() const { return longest_; }

 private:
  static constexpr uint32_t kEmpty = UINT32_MAX;

  // The tag rejects nearly every miss without touching the entry, and subword searches are mostly misses.
  struct Slot {
    uint32_t tag = 0;
    uint32_t entry = kEmpty;
  };

  static uint32_t tag(uint64_t hash) { return static_cast<uint32_t>(hash >> 32); }

  std::vector<Entry> entries_;
  std::vector<Slot> slots_;  // Open addressing, at most half full.
  size_t mask_ = 0;
  size_t longest_ = 0;
};

}  // namespace fuseline::tokenize
