// The tokenizer classes of transformers. Each builds its own stages around the vocabulary that it finds in
// the folder, whatever else tokenizer.json says. Only the generic class takes that file as it is.
#pragma once

#include <string_view>

#include "preprocess/text/folder.h"
#include "preprocess/text/pipeline.h"
#include "preprocess/text/tokenizer_json.h"

namespace fuseline::tokenize {

struct TokenizerClass {
  // Also gives the folder's settings the class's defaults.
  Recipe (*recipe)(Folder& folder) = nullptr;
  // For when the special tokens have their ids.
  PostProcessor (*post_processor)(const Folder& folder, const Pipeline& pipeline) = nullptr;
  bool uses_type_ids = false;
  bool is_generic = false;
  bool resets_special_tokens = false;  // Takes away their flags, such as `lstrip`.
};

// The one that AutoTokenizer picks. Throws kUnsupported if the folder names another.
TokenizerClass class_of(const Folder& folder);

}  // namespace fuseline::tokenize
