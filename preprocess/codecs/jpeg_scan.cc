#include "preprocess/codecs/jpeg_scan.h"

#include <endian.h>

#include <algorithm>
#include <cstring>
#include <string>

namespace fuseline::codecs {
namespace {

constexpr int kAcCoefficients = 63;
constexpr uint8_t kSixteenZeros = 0xF0;
constexpr size_t kOverrun = 256;  // Bytes. A block has at most 64 codes, each of 27 bits with its value.

// It checks no bound, and reads up to 16 bytes ahead.
class ScanBits {
 public:
  explicit ScanBits(const char* start) : start_(start), next_(start) {}

  // At least 56 bits, from the highest down.
  uint64_t peek() {
    uint64_t word = 0;
    std::memcpy(&word, next_, sizeof word);
    bits_ |= be64toh(word) >> held_;
    next_ += (63 - held_) / 8;
    held_ |= 56;
    return bits_;
  }
  void skip(unsigned count) {
    bits_ <<= count;
    held_ -= count;
  }
  size_t bytes_begun() const { return next_ - start_ - held_ / 8; }

 private:
  const char* start_;
  const char* next_;
  uint64_t bits_ = 0;
  unsigned held_ = 0;
};

bool skip_block(ScanBits& bits, const ScanLayout::Block& block) {
  const uint64_t start = bits.peek();
  HuffmanCode::Step step = block.dc->next_few(start);
  if (step.bits == 0) step = block.dc->next(start, 1);
  bits.skip(step.bits);
  for (int room = kAcCoefficients; room > 0 && step.bits > 0; room -= step.advance) {
    const uint64_t ahead = bits.peek();
    step = block.ac->next_few(ahead);
    // A full block ends with no code to say so, and what follows it is no AC code.
    if (step.bits == 0 || step.advance % HuffmanCode::Step::kEndOfBlock >= room)
      step = block.ac->next(ahead, room);
    bits.skip(step.bits);
  }
  return step.bits > 0;
}

// Moves the bytes up to the next marker from `data` to `out`, without the zero that follows each 0xFF.
void unstuff(std::string_view& data, std::string& out) {
  out.clear();
  while (true) {
    const size_t plain = std::min(data.find('\xFF'), data.size());
    const bool stuffed = plain + 1 < data.size() && data[plain + 1] == 0;
    out.append(data.substr(0, stuffed ? plain + 1 : plain));
    data.remove_prefix(stuffed ? plain + 2 : plain);
    if (!stuffed) return;
  }
}

bool holds_exactly(std::string& interval, const ScanLayout& layout, int64_t units) {
  const size_t size = interval.size();
  interval.append(kOverrun, 0);
  ScanBits bits(interval.data());
  for (int64_t unit = 0; unit < units; ++unit) {
    for (const ScanLayout::Block& block : layout.unit) {
      if (!skip_block(bits, block) || bits.bytes_begun() > size) return false;
    }
  }
  return bits.bytes_begun() == size;
}

}  // namespace

std::optional<HuffmanCode> HuffmanCode::make(Kind kind, std::span<const uint8_t, 16> counts,
                                             std::span<const uint8_t> symbols) {
  // A symbol's low half is the size of a value, and its high half the zeros before it.
  const auto is_baseline = [kind](uint8_t symbol) {
    if (kind == Kind::kDc) return symbol <= 11;
    return symbol % 16 == 0 ? symbol == 0 || symbol == kSixteenZeros : symbol % 16 <= 10;
  };
  const size_t most_symbols = kind == Kind::kDc ? 12 : 162;
  if (symbols.size() > most_symbols || !std::ranges::all_of(symbols, is_baseline)) return std::nullopt;
  HuffmanCode code;
  code.kind_ = kind;
  std::ranges::copy(counts, code.counts_.begin());
  code.symbols_.assign(symbols.begin(), symbols.end());
  for (uint64_t i = 0; i < code.lookup_.size(); ++i) code.lookup_[i] = code.gather(i << (64 - kLookupBits));
  return code;
}

// The codes of one length are consecutive numbers, and follow on from the shorter ones.
HuffmanCode::Code HuffmanCode::find(uint64_t bits) const {
  uint64_t first = 0;
  size_t shorter = 0;
  for (int length = 1; length <= 16; ++length) {
    const uint64_t index = (bits >> (64 - length)) - first;
    const size_t count = counts_[length - 1];
    if (index < count) return {length, symbols_[shorter + index]};
    shorter += count;
    first = 2 * (first + count);
  }
  return {};
}

HuffmanCode::Step HuffmanCode::next(uint64_t bits, int room) const {
  const auto [length, symbol] = find(bits);
  if (length == 0) return {};
  const auto used = static_cast<uint8_t>(length + symbol % 16);
  if (kind_ == Kind::kAc && symbol == 0) return {used, Step::kEndOfBlock};
  const auto advance = static_cast<uint8_t>(symbol / 16 + 1);
  // Sixteen zeros stand only before another coefficient.
  return advance + (symbol == kSixteenZeros ? 1 : 0) <= room ? Step{used, advance} : Step{};
}

HuffmanCode::Step HuffmanCode::gather(uint64_t bits) const {
  Step all;
  do {
    const uint64_t rest = bits << all.bits;
    const Step step = next(rest, kAcCoefficients - all.advance);
    if (step.bits == 0 || all.bits + find(rest).length > kLookupBits) break;
    all.bits += step.bits;
    all.advance += step.advance;
  } while (kind_ == Kind::kAc && all.advance < kAcCoefficients);
  return all;
}

std::optional<std::string_view> sound_scan(std::string_view data, const ScanLayout& layout) {
  const int64_t units_an_interval = layout.restart_interval > 0 ? layout.restart_interval : layout.units;
  std::string_view rest = data;
  std::string interval;
  interval.reserve(layout.restart_interval > 0 ? 0 : data.size() + kOverrun);
  for (int64_t done = 0, index = 0; done < layout.units; done += units_an_interval, ++index) {
    if (index > 0) {
      const char marker[] = {'\xFF', static_cast<char>(0xD0 + (index - 1) % 8)};
      if (!rest.starts_with({marker, 2})) return std::nullopt;
      rest.remove_prefix(2);
    }
    unstuff(rest, interval);
    if (!holds_exactly(interval, layout, std::min(units_an_interval, layout.units - done)))
      return std::nullopt;
  }
  return data.substr(0, data.size() - rest.size());
}

}  // namespace fuseline::codecs
