#include "preprocess/text/vocabulary.h"

#include <algorithm>
#include <bit>
#include <utility>

namespace fuseline::tokenize {

Vocabulary::Vocabulary(std::vector<Entry> entries)
    : entries_(std::move(entries)),
      slots_(std::bit_ceil((2 * entries_.size()) + 1)),
      mask_(slots_.size() - 1) {
  std::ranges::sort(entries_, {}, &Entry::id);
  for (uint32_t index = 0; index < entries_.size(); ++index) {
    const std::string_view spelling = entries_[index].spelling;
    const size_t hash = std::hash<std::string_view>{}(spelling);
    size_t slot = hash & mask_;
    while (slots_[slot].entry != kEmpty) slot = (slot + 1) & mask_;
    slots_[slot] = {tag(hash), index};
    longest_ = std::max(longest_, spelling.size());
  }
}

std::string_view Vocabulary::spelling(int32_t id) const {
  const auto entry = std::ranges::lower_bound(entries_, id, {}, &Entry::id);
  if (entry == entries_.end() || entry->id != id) return {};
  return entry->spelling;
}

}  // namespace fuseline::tokenize
