#include "bench/serve_samples.h"

#include <algorithm>
#include <array>
#include <climits>

#include "base/status.h"
#include "bench/serve_inputs.h"
#include "hub/hub.h"
#include "preprocess/tokenizer.h"

namespace fuseline::driver {
namespace {

constexpr size_t kTextsOfOneLength = 256;

// Joins lines, and cuts the last at a token's end. Special tokens, a prompt's and a query's count towards
// `tokens`.
std::vector<std::string> fit_texts(const std::vector<std::string>& lines, int tokens,
                                   const Splitter& splitter) {
  const std::vector<SplitText> split = splitter.split(lines, false);
  const auto added = std::ssize(splitter.split(std::array{std::string()}, splitter.reranks).front().ids);
  if (tokens <= added || tokens > splitter.max_tokens) {
    fail(Code::kInvalidArgument, "--tokens is {}, but must be from {} to {} for {}", tokens, added + 1,
         splitter.max_tokens, splitter.model);
  }
  if (std::ranges::all_of(split, [](const SplitText& line) { return line.ends.empty(); })) {
    fail(Code::kInvalidArgument, "the texts have no tokens to join");
  }

  std::vector<std::string> texts(kTextsOfOneLength);
  size_t line = 0;
  for (std::string& joined : texts) {
    for (size_t wanted = tokens - added; wanted > 0; line = (line + 1) % lines.size()) {
      const size_t taken = std::min(wanted, split[line].ends.size());
      if (taken == 0) continue;
      joined.append(joined.empty() ? "" : " ").append(lines[line], 0, split[line].ends[taken - 1]);
      wanted -= taken;
    }
  }
  return texts;
}

SplitText split_here(const Tokenizer& tokenizer, const std::string& line, bool with_query,
                     size_t max_tokens) {
  const EncodeOptions options{.max_tokens = max_tokens, .details = true};
  Encoding encoding =
      with_query ? tokenizer.encode_pair(kQuery, line, options) : tokenizer.encode(line, options);
  SplitText split{.ids = std::move(encoding.ids)};
  for (const TokenDetail& token : encoding.details) {
    if (!token.special) split.ends.push_back(token.end);
  }
  return split;
}

}  // namespace

std::optional<Splitter> local_splitter(const ServeBenchOptions& options, int max_tokens, bool reranks) {
  if (options.tokenizer.empty()) return std::nullopt;
  const ModelSpec spec = parse_model_spec(options.tokenizer);
  const Tokenizer tokenizer =
      Tokenizer::from_folder(fetch_model(spec, {.on_progress = progress_printer()}).path);
  if (max_tokens == 0)
    max_tokens = static_cast<int>(std::min<size_t>(tokenizer.model_max_length().value_or(INT_MAX), INT_MAX));
  const auto split = [tokenizer, max_tokens](std::span<const std::string> texts, bool with_query) {
    std::vector<SplitText> all;
    for (const std::string& line : texts) all.push_back(split_here(tokenizer, line, with_query, max_tokens));
    return all;
  };
  return Splitter{.model = spec.name, .max_tokens = max_tokens, .reranks = reranks, .split = split};
}

std::vector<Sample> text_samples(const ServeBenchOptions& options, const std::optional<Splitter>& splitter) {
  if (!options.images.empty()) fail(Code::kInvalidArgument, "--images needs --protocol native or kserve");
  std::vector<std::string> texts = read_texts(options.texts);
  if (options.tokens > 0) {
    if (!splitter) fail(Code::kInvalidArgument, "with this --protocol, --tokens needs --tokenizer MODEL");
    texts = fit_texts(texts, options.tokens, *splitter);
  }
  // Counted after joining, so that the figures hold even where a cut changes the tokens.
  std::vector<SplitText> split =
      splitter ? splitter->split(texts, splitter->reranks) : std::vector<SplitText>(texts.size());
  std::vector<Sample> samples(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    samples[i] = {
        .bytes = std::move(texts[i]), .tokens = std::ssize(split[i].ids), .ids = std::move(split[i].ids)};
  }
  return samples;
}

std::vector<Sample> image_samples(const ServeBenchOptions& options, int64_t tokens_each) {
  std::vector<Sample> samples;
  for (std::string& file : read_images(options.images))
    samples.push_back({.bytes = std::move(file), .tokens = tokens_each});
  return samples;
}

}  // namespace fuseline::driver
