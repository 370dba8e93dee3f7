// The stage that turns the spellings of tokens back into text.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "preprocess/text/pattern.h"
#include "preprocess/text/pre_tokenizer.h"

namespace fuseline::tokenize {

// Rewrites the spellings, and may merge them. They are valid UTF-8 before and after.
using Decoder = std::function<void(std::vector<std::string>& tokens)>;
using Decoders = std::vector<Decoder>;

// Applies each in order, and joins what is left.
std::string run_decoders(const Decoders& decoders, std::vector<std::string> tokens);

// Puts a space between the tokens: what a tokenizer with no decoder does.
Decoder spacing_decoder();
// Puts a space before each token that lacks the prefix. `clean_up` takes it away again before punctuation.
Decoder word_piece_decoder(std::string prefix, bool clean_up);
// Turns markers into spaces, but drops those of the first token if one may have been put there.
Decoder metaspace_decoder(const MetaspaceOptions& options);
// These two turn tokens into the bytes that they stand for, and bytes that are not UTF-8 into U+FFFD.
Decoder byte_level_decoder();
Decoder byte_fallback_decoder();
Decoder replace_decoder(Pattern pattern, std::string replacement);
// Makes one token of them all.
Decoder fuse_decoder();
// Deletes up to so many of a character from the start and from the end of each token.
Decoder strip_decoder(char32_t code, size_t from_start, size_t from_end);
// Deletes the white space at both ends of each token, as Python's `str.strip` does.
Decoder trim_decoder();
// Deletes the space before punctuation and English contractions.
Decoder tidy_spaces_decoder();

}  // namespace fuseline::tokenize
