#include "engine/text_inputs.h"

#include <algorithm>
#include <string>
#include <utility>

namespace fuseline {
namespace {

EncodeOptions options_of(const Call& call) {
  const LoadedModel& model = call.model();
  return {.max_tokens = static_cast<size_t>(model.info.max_input_tokens),
          .side = call.request().side.value_or(model.reader().tokenizer.truncation_side()),
          .count_all = !call.request().truncate};
}

// The prompt stands before the first text, and where types do not tell the two of a pair apart, special
// tokens do.
void discount_prompt(Encoding& encoding, uint32_t prompt_bytes) {
  bool inside = false;
  for (size_t i = 0; i < encoding.details.size() && encoding.type_ids[i] == 0; ++i) {
    TokenDetail& token = encoding.details[i];
    if (token.special && inside) return;
    inside = !token.special;
    token.begin -= std::min(token.begin, prompt_bytes);
    token.end -= std::min(token.end, prompt_bytes);
  }
}

// The prompt is joined to the text before tokenising, as in sentence-transformers, so the two may share a
// word.
Encoding encode_with_prompt(const Tokenizer& tokenizer, std::string_view prompt, const CallInput& input,
                            const EncodeOptions& options) {
  const auto* pair = std::get_if<PairInput>(&input);
  std::string_view first = pair != nullptr ? pair->first : std::get<TextInput>(input).text;
  std::string joined;
  if (!prompt.empty()) first = joined.append(prompt).append(first);
  Encoding encoding = pair != nullptr ? tokenizer.encode_pair(first, pair->second, options)
                                      : tokenizer.encode(first, options);
  discount_prompt(encoding, static_cast<uint32_t>(prompt.size()));
  return encoding;
}

// The instruction and the query come first, so a cut at the beginning would take them before any of the
// document. It is made as in a pair instead: of those, and the document with the space before it.
Encoding encode_body(const Tokenizer& tokenizer, const PairTemplate& frame, std::string_view prompt,
                     const PairInput& pair, const EncodeOptions& options) {
  const std::string body = frame.body(prompt, pair.first, pair.second);
  Encoding encoding = tokenizer.encode(body, options);
  if (!encoding.truncated || options.side == TruncationSide::kRight || options.count_all) return encoding;

  // A document that came in the template has lost its end.
  const size_t lost = body.ends_with(pair.second) ? 0 : frame.suffix.size();
  std::string_view question = std::string_view(body).substr(0, body.size() - (pair.second.size() - lost));
  if (question.ends_with(' ')) question.remove_suffix(1);
  encoding = tokenizer.encode_pair(question, std::string_view(body).substr(question.size()), options);
  std::ranges::fill(encoding.type_ids, 0);
  encoding.truncated = true;
  return encoding;
}

// The body mixes the pair with words of the template's, so no token has offsets.
Encoding encode_in_template(const TextReader& reader, const PairTemplate& frame, std::string_view prompt,
                            const PairInput& pair, EncodeOptions options) {
  const Encoding& prefix = reader.pair_prefix;
  const Encoding& suffix = reader.pair_suffix;
  const bool framed = std::exchange(options.add_special_tokens, false);
  const size_t fixed = framed ? prefix.ids.size() + suffix.ids.size() : 0;
  options.max_tokens -= fixed;
  Encoding encoding = encode_body(reader.tokenizer, frame, prompt, pair, options);
  for (TokenDetail& token : encoding.details) token.begin = token.end = 0;
  if (!framed) return encoding;

  const auto surround = [&](auto member) {
    auto& middle = encoding.*member;
    middle.insert(middle.begin(), (prefix.*member).begin(), (prefix.*member).end());
    middle.insert(middle.end(), (suffix.*member).begin(), (suffix.*member).end());
  };
  surround(&Encoding::ids);
  surround(&Encoding::type_ids);
  if (options.details) surround(&Encoding::details);
  if (encoding.full_length > 0) encoding.full_length += fixed;
  return encoding;
}

Encoding encode_text(const TextReader& reader, std::string_view prompt, const CallInput& input,
                     const EncodeOptions& options) {
  const std::optional<PairTemplate>& frame = reader.rules.pair_template;
  const auto* pair = std::get_if<PairInput>(&input);
  const bool templated = frame && pair != nullptr;
  try {
    return templated ? encode_in_template(reader, *frame, prompt, *pair, options)
                     : encode_with_prompt(reader.tokenizer, prompt, input, options);
  } catch (const Error&) {
    // Fails again if the caller's own text is at fault, with a byte position in that.
    encode_with_prompt(reader.tokenizer, "", input, options);
    throw;
  }
}

// Ids that are too many are cut as their text would be: the special token at the cut end stays.
Encoding take_ids(const Call& call, size_t index, const TokenInput& input, const EncodeOptions& options) {
  const TextReader& reader = call.model().reader();
  if (!input.type_ids.empty() && input.type_ids.size() != input.ids.size()) {
    fail(Code::kInvalidArgument, "input {} has {} token ids but {} type ids; send as many, or none", index,
         input.ids.size(), input.type_ids.size());
  }
  require_below(input.ids, reader.rules.tables.vocabulary, "token id", call, index);
  if (const int types = reader.rules.tables.token_types; types > 0) {
    require_below(input.type_ids, types, "type id", call, index);
  }

  const size_t kept = std::min(input.ids.size(), options.max_tokens);
  const bool truncated = kept < input.ids.size();
  const bool right = options.side == TruncationSide::kRight;
  const auto cut_end = [right](auto& ids) -> auto& { return right ? ids.back() : ids.front(); };
  const bool keeps_special =
      truncated && !reader.template_ids.empty() && cut_end(input.ids) == cut_end(reader.template_ids);
  const auto cut = [&](std::span<const int32_t> all) {
    if (all.empty()) return std::vector<int32_t>();
    const std::span<const int32_t> part = right ? all.first(kept) : all.last(kept);
    std::vector<int32_t> ids(part.begin(), part.end());
    if (keeps_special) cut_end(ids) = cut_end(all);
    return ids;
  };
  return {.ids = cut(input.ids),
          .type_ids = cut(input.type_ids),
          .truncated = truncated,
          .full_length = input.ids.size()};
}

}  // namespace

void require_below(std::span<const int32_t> ids, int limit, std::string_view what, const Call& call,
                   size_t index) {
  const auto bad = std::ranges::find_if(ids, [limit](int32_t id) { return id < 0 || id >= limit; });
  if (bad == ids.end()) return;
  fail(Code::kInvalidArgument, "input {} has {} {} at position {}, but those of {} run from 0 to {}", index,
       what, *bad, bad - ids.begin(), call.model().info.name, limit - 1);
}

Encoding encode_for_model(const Call& call, size_t index, bool details) {
  const LoadedModel& model = call.model();
  const CallInput& input = call.request().inputs[index];
  const auto* tokens = std::get_if<TokenInput>(&input);
  EncodeOptions options = options_of(call);
  options.details = details;
  Encoding encoding = tokens != nullptr ? take_ids(call, index, *tokens, options)
                                        : encode_text(model.reader(), call.prompt(), input, options);

  if (encoding.ids.empty()) fail(Code::kInvalidArgument, "input {} has no tokens; send at least one", index);
  if (encoding.truncated && !call.request().truncate) {
    fail(Code::kInvalidArgument, "input {} has {} tokens, but {} takes {}; allow truncation, or shorten it",
         index, encoding.full_length, model.info.name, model.info.max_input_tokens);
  }
  const TextReader& reader = model.reader();
  const int types = reader.rules.tables.token_types;
  if (types == 0 || (tokens == nullptr && !reader.tokenizer.uses_type_ids())) encoding.type_ids.clear();
  if (tokens == nullptr) {
    require_below(encoding.ids, reader.rules.tables.vocabulary, "token id", call, index);
    require_below(encoding.type_ids, types, "type id", call, index);
  }
  reader.rules.complete(encoding.ids);
  return encoding;
}

Encoding encode_for_caller(const Call& call, size_t index, const TokenizeOptions& options) {
  const CallInput& input = call.request().inputs[index];
  if (std::holds_alternative<TokenInput>(input)) {
    fail(Code::kInvalidArgument, "input {} is token ids already; send a text or a pair", index);
  }
  EncodeOptions how = call.request().truncate ? options_of(call) : EncodeOptions{};
  how.add_special_tokens = options.add_special_tokens;
  how.details = true;
  return encode_text(call.model().reader(), call.prompt(), input, how);
}

Encoding encode_sample(const LoadedModel& model, std::string_view prompt, const CallInput& input,
                       int most_tokens) {
  const TextReader& reader = model.reader();
  const TokenTables& tables = reader.rules.tables;
  Encoding encoding =
      encode_text(reader, prompt, input,
                  {.max_tokens = static_cast<size_t>(std::min(most_tokens, model.info.max_input_tokens)),
                   .side = reader.tokenizer.truncation_side()});
  if (tables.token_types == 0 || !reader.tokenizer.uses_type_ids()) encoding.type_ids.clear();
  const auto reaches = [](const std::vector<int32_t>& ids, int limit) {
    return !ids.empty() && std::ranges::max(ids) >= limit;
  };
  if (encoding.ids.empty() || reaches(encoding.ids, tables.vocabulary) ||
      reaches(encoding.type_ids, tables.token_types))
    return {};
  reader.rules.complete(encoding.ids);
  return encoding;
}

int unpooled_prompt_rows(const LoadedModel& model, std::string_view prompt) {
  const TextReader& reader = model.reader();
  if (reader.rules.pools_prompt) return 0;
  const std::vector<int32_t> ids =
      reader.tokenizer.encode(prompt, {.max_tokens = static_cast<size_t>(model.info.max_input_tokens)}).ids;
  return static_cast<int>(ids.size()) - (!ids.empty() && reader.tokenizer.is_special(ids.back()) ? 1 : 0);
}

}  // namespace fuseline
