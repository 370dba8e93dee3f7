// Checks the Huffman-coded data of a baseline JPEG (ITU-T T.81, annexes C and F), several times faster than
// decoding it: no coefficient is worked out.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace fuseline::codecs {

class HuffmanCode {
 public:
  enum class Kind : uint8_t { kDc, kAc };

  // Some codes, with the bits of their values.
  struct Step {
    static constexpr uint8_t kEndOfBlock = 128;

    uint8_t bits = 0;     // 0 if there is no such code.
    uint8_t advance = 0;  // The coefficients that they cover, plus `kEndOfBlock` if the last one is that.
  };

  // As a DHT segment has them: the number of codes of each length from 1, and their symbols. Nothing if a
  // symbol has no meaning in a baseline file.
  static std::optional<HuffmanCode> make(Kind kind, std::span<const uint8_t, 16> counts,
                                         std::span<const uint8_t> symbols);

  // Both read from the highest bit down. The first takes one code, which must fit in `room` coefficients.
  Step next(uint64_t bits, int room) const;
  // One DC code, or the AC codes that lie in the first few bits, if any.
  Step next_few(uint64_t bits) const { return lookup_[bits >> (64 - kLookupBits)]; }

 private:
  static constexpr int kLookupBits = 12;

  struct Code {
    int length = 0;
    uint8_t symbol = 0;
  };
  Code find(uint64_t bits) const;
  Step gather(uint64_t bits) const;

  Kind kind_ = Kind::kDc;
  std::array<uint8_t, 16> counts_{};
  std::vector<uint8_t> symbols_;
  std::array<Step, 1 << kLookupBits> lookup_;
};

struct ScanLayout {
  struct Block {
    const HuffmanCode* dc;
    const HuffmanCode* ac;
  };
  std::vector<Block> unit;  // The blocks of a minimum coded unit.
  int64_t units = 0;
  int64_t restart_interval = 0;  // In units; 0 for none.
};

// The scan at the start of `data`, if it holds exactly the layout's blocks, each of them well formed, and its
// restart markers in order.
std::optional<std::string_view> sound_scan(std::string_view data, const ScanLayout& layout);

}  // namespace fuseline::codecs
