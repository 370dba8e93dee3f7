// The tokens that several small files of a folder add to the vocabulary, or give a role.
#pragma once

#include "preprocess/text/folder.h"
#include "preprocess/text/tokenizer_class.h"

namespace fuseline::tokenize {

// Gives the roles that the settings leave open to <s>, </s>, <unk>, <pad> and <mask>.
void name_roberta_tokens(Folder& folder);
// Unless it was saved with flags of its own.
void let_mask_take_its_space(Folder& folder);

// All of them, in the form of tokenizer.json's "added_tokens".
Json gather_added_tokens(const Folder& folder, const TokenizerClass& kind);

}  // namespace fuseline::tokenize
