#include "models/yes_or_no.h"

#include <algorithm>
#include <fstream>
#include <functional>
#include <iterator>
#include <numeric>
#include <string>
#include <utility>

#include "base/status.h"
#include "models/vocabulary.h"
#include "models/weights.h"

namespace fuseline {
namespace {

// Empty if there is none.
std::string chat_template_in(const std::filesystem::path& folder) {
  std::string source;
  if (std::ifstream file(folder / "chat_template.jinja", std::ios::binary); file) {
    source.assign(std::istreambuf_iterator<char>(file), {});
  } else {
    const Config value = Config::read_optional(folder / "tokenizer_config.json")["chat_template"];
    if (value.is_string()) source = value.string();
  }
  std::erase(source, '\r');  // Jinja writes every line end as "\n".
  return source;
}

// What a Jinja template of assignments and expressions writes, with "{}" for each expression.
std::string outline_of(std::string_view source) {
  if (source.ends_with('\n')) source.remove_suffix(1);
  std::string outline;
  while (!source.empty()) {
    const bool assignment = source.starts_with("{%- set ") || source.starts_with("{% set ");
    const size_t end = assignment                 ? source.find("%}")
                       : source.starts_with("{{") ? source.find("}}")
                                                  : source.npos;
    if (end == source.npos) {
      outline += source.front();
      source.remove_prefix(1);
      continue;
    }
    source.remove_prefix(end + 2);
    if (!assignment) outline += "{}";
    if (assignment && source.starts_with('\n')) source.remove_prefix(1);
  }
  return outline;
}

bool names_role(std::string_view source, std::string_view role) {
  return source.find(text("\"{}\"", role)) != source.npos || source.find(text("'{}'", role)) != source.npos;
}

// The template in the folder, where sentence-transformers would put a pair through it.
std::optional<PairTemplate> stored_template(const SentenceModules& modules) {
  if (modules.head && !modules.messages) return std::nullopt;
  const std::string source = chat_template_in(modules.encoder_folder);
  if (!modules.messages && !names_role(source, "document")) return std::nullopt;

  PairTemplate known = PairTemplate::yes_or_no();
  constexpr std::string_view kDefault = "default(\"";
  const size_t found = source.find(kDefault);
  if (found == std::string::npos || !names_role(source, "system") || !names_role(source, "query") ||
      outline_of(source) != known.prefix + known.body("{}", "{}", "{}") + known.suffix) {
    fail(Code::kUnsupported,
         "the chat template in {} is not Qwen3-Reranker's, the only one that Fuseline supports",
         modules.encoder_folder.string());
  }
  const size_t start = found + kDefault.size();
  known.default_instruction = source.substr(start, source.find('"', start) - start);
  return known;
}

std::optional<std::vector<float>> answer_row(const SentenceModules& modules, const Tensor& words) {
  std::vector<std::optional<int32_t>> ids;
  if (modules.logit_score) {
    for (const char* key : {"true_token_id", "false_token_id"}) {
      const Config id = modules.logit_score[key];
      ids.push_back(id || ids.empty() ? std::optional<int32_t>(id.integer(0, words.rows - 1)) : std::nullopt);
    }
  } else {
    ids = token_ids(modules.encoder_folder, {"yes", "no"});
    if (!ids[1]) return std::nullopt;
  }
  const std::optional<int32_t> yes = ids[0];
  const std::optional<int32_t> no = ids[1];
  if (!yes || *yes >= words.rows || no >= words.rows) return std::nullopt;
  std::vector<float> row = row_of(words, *yes);
  if (no) std::ranges::transform(row, row_of(words, *no), row.begin(), std::minus());
  return row;
}

double dot(const std::vector<float>& a, const std::vector<float>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

Tensor yes_less_no(const SentenceModules& modules, const Tensor& words) {
  std::optional<std::vector<float>> row = answer_row(modules, words);
  if (!row) {
    fail(Code::kUnsupported,
         "a language model is served as a reranker, but the tokenizer in {} has no tokens \"yes\" and "
         "\"no\"; to "
         "serve it as an embedder, give --pooling lasttoken",
         modules.encoder_folder.string());
  }
  return Tensor::from(std::move(*row), 1, words.columns);
}

std::optional<PairTemplate> template_of_language_model(const SentenceModules& modules) {
  const std::optional<PairTemplate> stored = stored_template(modules);
  return stored || modules.head ? stored : PairTemplate::yes_or_no();
}

std::optional<PairTemplate> template_of_classifier(const SentenceModules& modules, const Tensor& score,
                                                   const Tensor& words) {
  if (std::optional<PairTemplate> stored = stored_template(modules)) return stored;
  const std::optional<std::vector<float>> answer =
      score.rows == 1 ? answer_row(modules, words) : std::nullopt;
  if (!answer) return std::nullopt;
  // Equal but for rounding to 16 bits.
  const std::vector<float> own = score.floats();
  const double product = dot(own, *answer);
  const bool converted = product > 0 && product * product > 0.999 * dot(own, own) * dot(*answer, *answer);
  return converted ? std::optional(PairTemplate::yes_or_no()) : std::nullopt;
}

}  // namespace fuseline
