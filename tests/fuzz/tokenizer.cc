// Any files with a fixed text, and any text with fixed files.
#include "preprocess/tokenizer.h"

#include <algorithm>

#include "preprocess/text/cutter.h"
#include "preprocess/text/unicode.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/tokenizer_folders.h"

namespace fuseline::fuzz {
namespace {

constexpr std::string_view kMixedText =
    "\u200B ab aab\tBlue door, isn't Cafe\u0301 ﬁ… 語語 12 ΟΔΟΣ 한 👩\u200D🔬  <mask></s>[CLS] <m> é.\r\n";

std::string repeated_past(std::string_view part, size_t bytes) {
  std::string whole(part);
  while (!part.empty() && whole.size() <= bytes) whole += part;
  return whole;
}

// What the engine and the adapters rely on, whatever the files were.
void check_encoding(const Tokenizer& tokenizer, std::string_view input, const Encoding& encoding) {
  require(encoding.type_ids.size() == encoding.ids.size() && encoding.details.size() == encoding.ids.size());
  const int32_t vocabulary = tokenizer.vocabulary_size();
  for (const int32_t id : encoding.ids) require(id >= 0 && id < vocabulary);
  for (const TokenDetail& token : encoding.details) {
    require(token.begin <= token.end && token.end <= input.size());
    for (const uint32_t offset : {token.begin, token.end})
      require(offset == input.size() || !tokenize::is_continuation(input[offset]));
    require(!tokenize::find_invalid_utf8(token.text));
  }
  require(!tokenize::find_invalid_utf8(tokenizer.decode(encoding.ids, /*skip_special_tokens=*/false)));
}

void read_tokenizer_files(const tiny::Folder& folder, std::string_view input) {
  unpack_tokenizer(input, folder);
  const Tokenizer tokenizer = Tokenizer::from_folder(folder.path(), /*lower_case=*/input.size() % 4 == 0);
  check_encoding(tokenizer, kMixedText, tokenizer.encode(kMixedText, {.details = true}));
  static const std::string long_text = repeated_past(kMixedText, tokenize::kChunkBytes);
  const EncodeOptions cut = {.max_tokens = 15, .side = tokenizer.truncation_side(), .details = true};
  check_encoding(tokenizer, long_text, tokenizer.encode_pair(long_text, "", cut));
}

// The first byte chooses the tokenizer. The second is a limit, and if odd has the text repeated until it is
// read in chunks.
void read_text(const std::vector<Tokenizer>& tokenizers, std::string_view input) {
  if (input.size() < 2) return;
  const Tokenizer& tokenizer = tokenizers[static_cast<uint8_t>(input[0]) % tokenizers.size()];
  const size_t limit = static_cast<uint8_t>(input[1]);
  const std::string whole = repeated_past(input.substr(2), limit % 2 * (tokenize::kChunkBytes + limit));

  const Encoding all = tokenizer.encode(whole, {.add_special_tokens = false, .details = true});
  check_encoding(tokenizer, whole, all);
  // A cut text has the first or the last tokens of the whole, though it is not read to its end.
  const size_t kept = std::min(limit, all.ids.size());
  for (const TruncationSide side : {TruncationSide::kRight, TruncationSide::kLeft}) {
    const Encoding cut =
        tokenizer.encode(whole, {.max_tokens = limit, .side = side, .add_special_tokens = false});
    const std::span ids(all.ids);
    require(std::ranges::equal(cut.ids, side == TruncationSide::kRight ? ids.first(kept) : ids.last(kept)));
    require(cut.truncated == (kept < ids.size()));
  }
  require(tokenizer.encode_pair(input.substr(2), "a b", {.max_tokens = limit}).ids.size() <= limit);
}

}  // namespace

Target tokenizer_files_target() {
  return {.seeds = tokenizer_folders(),
          .run = [folder = std::make_shared<tiny::Folder>()](std::string_view input) {
            read_tokenizer_files(*folder, input);
          }};
}

Target tokenizer_text_target() {
  Target target;
  std::vector<Tokenizer> tokenizers;
  for (const std::string& packed : tokenizer_folders()) {
    for (const char limit : {'\10', '\11'})
      target.seeds.push_back(text("{}{}{}", static_cast<char>(tokenizers.size()), limit, kMixedText));
    const tiny::Folder folder;
    unpack_tokenizer(packed, folder);
    tokenizers.push_back(Tokenizer::from_folder(folder.path()));
  }
  target.run = [tokenizers](std::string_view input) { read_text(tokenizers, input); };
  return target;
}

}  // namespace fuseline::fuzz
