// The tokenizer classes that started life as SentencePiece models.
#pragma once

#include "preprocess/text/folder.h"
#include "preprocess/text/tokenizer_json.h"

namespace fuseline::tokenize {

// These read tokenizer.json, or else the SentencePiece model.
Recipe xlm_roberta_recipe(Folder& folder);
Recipe camembert_recipe(Folder& folder);
Recipe t5_recipe(Folder& folder);

// This one runs SentencePiece itself in transformers, so it reads spiece.model alone.
Recipe siglip_recipe(Folder& folder);

}  // namespace fuseline::tokenize
