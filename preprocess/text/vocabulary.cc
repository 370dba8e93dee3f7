#include "preprocess/text/vocabulary.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/status.h"

namespace fuseline::tokenize {

Vocabulary::Vocabulary(std::vector<Entry> entries)
    : entries_(std::move(entries)),
      slots_(std::bit_ceil((2 * entries_.size()) + 2)),
      maybe_present_(slots_.size() << kFilterShift),
      mask_(slots_.size() - 1) {
  if (!std::ranges::is_sorted(entries_, {}, &Entry::id)) std::ranges::sort(entries_, {}, &Entry::id);
  if (const auto twin = std::ranges::adjacent_find(entries_, {}, &Entry::id); twin != entries_.end()) {
    fail(Code::kDataLoss, R"("{}" and "{}" both have id {})", twin[0].spelling, twin[1].spelling, twin->id);
  }
  // A search stops at the first of equal spellings that it meets.
  for (const auto& [spelling, id] : std::views::reverse(entries_)) {
    if (spelling.empty()) continue;
    const uint64_t key = key_of(spelling);
    maybe_present_[filter_bit(key)] = true;
    size_t index = first_slot(key);
    while (slots_[index].size != 0) index = (index + 1) & mask_;
    slots_[index] = {key, static_cast<uint32_t>(spelling.size()), id};
    longest_ = std::max(longest_, spelling.size());
  }
}

std::string_view Vocabulary::spelling(int32_t id) const {
  // Most vocabularies have no gaps.
  const auto index = static_cast<size_t>(id);
  if (index < entries_.size() && entries_[index].id == id) return entries_[index].spelling;
  const auto entry = std::ranges::lower_bound(entries_, id, {}, &Entry::id);
  if (entry == entries_.end() || entry->id != id) return {};
  return entry->spelling;
}

}  // namespace fuseline::tokenize
