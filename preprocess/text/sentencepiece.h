// The files that SentencePiece writes, such as spiece.model.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fuseline::tokenize {

struct SentencePieceModel {
  enum class Type : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

  struct Entry {
    std::string spelling;
    float score = 0;
    Type type = Type::kNormal;
  };

  std::vector<Entry> entries;  // In order of id.
  std::string char_map;
  bool is_unigram = true;
  bool byte_fallback = false;
  // As by default, a text gets a space in front, and loses those at its ends and all but one of each run.
  bool has_usual_spacing = true;
};

// Throws kDataLoss if `file` is damaged, or something else.
SentencePieceModel read_sentencepiece(std::string_view file);

}  // namespace fuseline::tokenize
