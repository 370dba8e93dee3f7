// The file is one Protocol Buffers message, ModelProto in sentencepiece_model.proto. Few of its fields
// matter.
#include "preprocess/text/sentencepiece.h"

#include <cmath>
#include <cstring>

#include "base/status.h"
#include "preprocess/text/unicode.h"

namespace fuseline::tokenize {
namespace {

[[noreturn]] void not_a_model(std::string_view why) {
  fail(Code::kDataLoss, "not a whole SentencePiece model: {}; download it again", why);
}

struct WireField {
  uint64_t number = 0;
  uint64_t integer = 0;    // Of an integer, a boolean or an enum.
  std::string_view bytes;  // Of anything else.
};

std::string_view take_bytes(std::string_view& rest, uint64_t size) {
  if (size > rest.size()) not_a_model("it ends inside a field");
  const std::string_view bytes = rest.substr(0, size);
  rest.remove_prefix(size);
  return bytes;
}

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take_bytes(rest, 1)[0]);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  not_a_model("a number has over 64 bits");
}

WireField take_field(std::string_view& rest) {
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };
  const uint64_t tag = take_varint(rest);
  const uint64_t number = tag >> 3;
  switch (tag & 7) {
    case kVarint:
      return {.number = number, .integer = take_varint(rest)};
    case kFixed64:
      return {.number = number, .bytes = take_bytes(rest, 8)};
    case kSized:
      return {.number = number, .bytes = take_bytes(rest, take_varint(rest))};
    case kFixed32:
      return {.number = number, .bytes = take_bytes(rest, 4)};
    default:
      not_a_model("a field is of no known kind");
  }
}

SentencePieceModel::Entry read_entry(std::string_view message) {
  enum Number : uint8_t { kSpelling = 1, kScore = 2, kType = 3 };
  SentencePieceModel::Entry entry;
  while (!message.empty()) {
    const auto [number, integer, bytes] = take_field(message);
    if (number == kSpelling) entry.spelling = bytes;
    if (number == kScore && bytes.size() == sizeof entry.score)
      std::memcpy(&entry.score, bytes.data(), bytes.size());
    if (number == kType) entry.type = static_cast<SentencePieceModel::Type>(integer);
  }
  if (find_invalid_utf8(entry.spelling)) not_a_model("a piece is not valid UTF-8");
  if (!std::isfinite(entry.score)) not_a_model("a score is not a number");
  return entry;
}

void read_trainer_spec(std::string_view message, SentencePieceModel& model) {
  enum Number : uint8_t { kModelType = 3, kSpaceAsSuffix = 24, kByteFallback = 35 };
  while (!message.empty()) {
    const auto [number, integer, bytes] = take_field(message);
    if (number == kModelType) model.is_unigram = integer == 1;
    if (number == kSpaceAsSuffix && integer != 0) model.has_usual_spacing = false;
    if (number == kByteFallback) model.byte_fallback = integer != 0;
  }
}

void read_normalizer_spec(std::string_view message, SentencePieceModel& model) {
  enum Number : uint8_t { kCharMap = 2, kAddPrefix = 3, kRemoveExtraSpaces = 4, kEscapeSpaces = 5 };
  while (!message.empty()) {
    const auto [number, integer, bytes] = take_field(message);
    if (number == kCharMap) model.char_map = bytes;
    const bool is_spacing = number == kAddPrefix || number == kRemoveExtraSpaces || number == kEscapeSpaces;
    if (is_spacing && integer == 0) model.has_usual_spacing = false;
  }
}

}  // namespace

SentencePieceModel read_sentencepiece(std::string_view file) {
  enum Number : uint8_t { kPiece = 1, kTrainerSpec = 2, kNormalizerSpec = 3 };
  SentencePieceModel model;
  bool has_normalizer = false;
  while (!file.empty()) {
    const auto [number, integer, bytes] = take_field(file);
    if (number == kPiece) model.entries.push_back(read_entry(bytes));
    if (number == kTrainerSpec) read_trainer_spec(bytes, model);
    if (number == kNormalizerSpec) read_normalizer_spec(bytes, model);
    has_normalizer |= number == kNormalizerSpec;
  }
  // The normalizer is written after the pieces, so a file that is cut between two of them lacks it.
  if (model.entries.empty() || !has_normalizer) not_a_model("it lacks its pieces or its normalizer");
  return model;
}

}  // namespace fuseline::tokenize
