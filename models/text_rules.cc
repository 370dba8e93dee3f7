#include "models/text_rules.h"

#include <algorithm>

#include "base/status.h"

namespace fuseline {

PairTemplate PairTemplate::yes_or_no() {
  return {
      .prefix =
          "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
          "the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n"
          "<|im_start|>user\n",
      .suffix = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n",
      .default_instruction = "Given a web search query, retrieve relevant passages that answer the query"};
}

std::string PairTemplate::body(std::string_view prompt, std::string_view query,
                               std::string_view document) const {
  if (query.starts_with(prefix) && document.ends_with(suffix)) {
    return text("{}{}", query.substr(prefix.size()), document.substr(0, document.size() - suffix.size()));
  }
  return text("<Instruct>: {}\n<Query>: {}\n<Document>: {}", prompt.empty() ? default_instruction : prompt,
              query, document);
}

void TextRules::complete(std::vector<int32_t>& ids) const {
  if (padding_id) ids.resize(tables.positions, *padding_id);
  while (ids.size() > 1 && ids.back() == trailing_id) ids.pop_back();
  if (!end_id && !ends_at_largest_id) return;
  const auto end = end_id ? std::ranges::find(ids, *end_id) : std::ranges::max_element(ids);
  // Without an end token transformers reads the first one.
  ids.resize(end == ids.end() ? 1 : end - ids.begin() + 1);
}

}  // namespace fuseline
