// Language models as rerankers: a template asks whether a document answers a query, and the score is how much
// likelier the next token is to be "yes" than "no".
#pragma once

#include <optional>

#include "base/tensor.h"
#include "models/sentence_modules.h"
#include "models/text_rules.h"

namespace fuseline {

// The one row that gives that score as a logit, from the language head's matrix, [vocabulary, hidden].
Tensor yes_less_no(const SentenceModules& modules, const Tensor& words);

// Fuseline runs no Jinja. Both throw kUnsupported for a chat template that is for pairs and is not
// Qwen3-Reranker's.
std::optional<PairTemplate> template_of_language_model(const SentenceModules& modules);
// A classifier without such a chat template still gets the template if its matrix `score` is `yes_less_no`.
std::optional<PairTemplate> template_of_classifier(const SentenceModules& modules, const Tensor& score,
                                                   const Tensor& words);

}  // namespace fuseline
