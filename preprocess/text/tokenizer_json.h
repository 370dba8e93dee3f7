// The format of tokenizer.json. A new kind of stage is one more branch in the function that reads it.
#pragma once

#include <string>
#include <vector>

#include "preprocess/text/decoder.h"
#include "preprocess/text/json.h"
#include "preprocess/text/post_processor.h"
#include "preprocess/text/stages.h"

namespace fuseline::tokenize {

// The parts of a tokenizer that do not depend on its added tokens.
struct Recipe {
  Normalizers normalizers;
  PreTokenizers pre_tokenizers;
  ModelPtr model;
  Decoders decoders;
  Decoders clean_up;  // See `Tokenizer::Parts`.
};

// `root` is the whole file. The others take the member that they are named for.
Recipe read_recipe(const Json& root);
Normalizers read_normalizers(const Json& part);
PostProcessor read_post_processor(const Json& part);

// As in Hugging Face's reader, the ids in the file count for nothing: a token has its id in the vocabulary,
// or else the next one free. A token that is listed again takes the later flags. With `split_special_tokens`,
// a special token's spelling in a text is read as ordinary text.
std::vector<AddedToken> read_added_tokens(const Json& list, const Vocabulary& vocabulary,
                                          bool split_special_tokens);

}  // namespace fuseline::tokenize
