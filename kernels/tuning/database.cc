#include "kernels/tuning/database.h"

#include <algorithm>

namespace fuseline::tuning {

const Bin* Entry::find(int length) const {
  const auto bin = std::ranges::lower_bound(bins_, length, {}, &Bin::last);
  return bin != bins_.end() && bin->first <= length ? &*bin : nullptr;
}

void Entry::set(Bin bin) {
  std::vector<Bin> before;
  std::vector<Bin> after;
  for (const Bin& old : bins_) {
    if (old.first < bin.first)
      before.push_back({old.first, std::min(old.last, bin.first - 1), old.candidate});
    if (old.last > bin.last) after.push_back({std::max(old.first, bin.last + 1), old.last, old.candidate});
  }
  bins_ = std::move(before);
  after.insert(after.begin(), std::move(bin));
  for (Bin& next : after) {
    if (!bins_.empty() && bins_.back().last + 1 == next.first && bins_.back().candidate == next.candidate) {
      bins_.back().last = next.last;
    } else {
      bins_.push_back(std::move(next));
    }
  }
}

void Entry::drop(const std::string& candidate) {
  dropped.insert(candidate);
  std::erase_if(bins_, [&](const Bin& bin) { return bin.candidate == candidate; });
}

const Entry* Database::find(std::string_view architecture, std::string_view problem) const {
  const auto section = sections.find(architecture);
  if (section == sections.end()) return nullptr;
  const auto entry = section->second.find(problem);
  return entry != section->second.end() ? &entry->second : nullptr;
}

const Bin* Database::find_default(std::string_view architecture, std::string_view problem, int length) const {
  constexpr std::string_view kKey = " family=";
  const size_t key = architecture.find(kKey);
  if (key == std::string_view::npos) return nullptr;
  const auto first_word = [](std::string_view words) { return words.substr(0, words.find(' ')); };
  const std::string family(first_word(architecture.substr(key + kKey.size())));
  const Entry* entry = find(family + " untuned", first_word(problem));
  return entry != nullptr ? entry->find(length) : nullptr;
}

void Database::update(const Database& newer) {
  for (const auto& [architecture, section] : newer.sections) {
    for (const auto& [problem, entry] : section) {
      Entry& own = sections[architecture][problem];
      own.dropped.clear();
      for (const std::string& candidate : entry.dropped) own.drop(candidate);
      for (const Bin& bin : entry.bins()) own.set(bin);
    }
  }
}

}  // namespace fuseline::tuning
