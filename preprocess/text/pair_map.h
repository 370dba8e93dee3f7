// A hash table from two small numbers to two others: BPE's merges, and the edges of Unigram's trie.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace fuseline::tokenize {

// Keys must be under 2^31.
template <typename Value>
class PairMap {
 public:
  explicit PairMap(size_t expected) : slots_(std::bit_ceil((2 * expected) + 2)) {}

  // Null if absent.
  const Value* find(uint32_t first, uint32_t second) const {
    const Slot& slot = slots_[place(key_of(first, second))];
    return slot.key == kFree ? nullptr : &slot.value;
  }

  // Adds a default value if there is none. The reference lasts until the next call.
  Value& at(uint32_t first, uint32_t second) {
    if (2 * size_ >= slots_.size()) grow();
    const uint64_t key = key_of(first, second);
    Slot& slot = slots_[place(key)];
    if (std::exchange(slot.key, key) == kFree) ++size_;
    return slot.value;
  }

 private:
  static constexpr uint64_t kFree = UINT64_MAX;

  struct Slot {
    uint64_t key = kFree;
    Value value{};
  };

  static uint64_t key_of(uint32_t first, uint32_t second) { return (uint64_t{first} << 32) | second; }

  // The slot that has the key, or else the free one that would.
  size_t place(uint64_t key) const {
    const uint64_t mask = slots_.size() - 1;
    size_t index = (key * 0x9E3779B97F4A7C15U) >> std::countl_zero(mask);
    while (slots_[index].key != key && slots_[index].key != kFree) index = (index + 1) & mask;
    return index;
  }

  void grow() {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    for (const Slot& slot : old) {
      if (slot.key != kFree) slots_[place(slot.key)] = slot;
    }
  }

  std::vector<Slot> slots_;  // Open addressing, about half full at most.
  size_t size_ = 0;
};

}  // namespace fuseline::tokenize
