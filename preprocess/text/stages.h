// What a text goes through, in order: added tokens, normalizers, added tokens again, pre-tokenizers and
// model.
#pragma once

#include <vector>

#include "preprocess/text/added_tokens.h"
#include "preprocess/text/model.h"
#include "preprocess/text/normalizer.h"
#include "preprocess/text/pre_tokenizer.h"

namespace fuseline::tokenize {

struct Stages {
  std::vector<AddedToken> added_tokens;  // With their ids.
  Normalizers normalizers;
  PreTokenizers pre_tokenizers;
  ModelPtr model;
};

}  // namespace fuseline::tokenize
