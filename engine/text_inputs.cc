#include "engine/text_inputs.h"

#include <algorithm>
#include <string>

namespace fuseline {
namespace {

EncodeOptions options_of(const Call& call) {
  const LoadedModel& model = call.model();
  return {.max_tokens = static_cast<size_t>(model.info.max_input_tokens),
          .side = call.request().side.value_or(model.tokenizer->truncation_side()),
          .count_all = !call.request().truncate};
}

// The prompt is joined to the text before tokenising, as in sentence-transformers, so the two may share a
// word.
Encoding encode_text(const Call& call, const CallInput& input, const EncodeOptions& options) {
  const Tokenizer& tokenizer = *call.model().tokenizer;
  const auto* pair = std::get_if<PairInput>(&input);
  const auto encode = [&](std::string_view first) {
    return pair != nullptr ? tokenizer.encode_pair(first, pair->second, options)
                           : tokenizer.encode(first, options);
  };
  const std::string_view first = pair != nullptr ? pair->first : std::get<TextInput>(input).text;
  if (call.prompt().empty()) return encode(first);
  try {
    return encode(std::string(call.prompt()).append(first));
  } catch (const Error&) {
    encode(first);  // Fails again, with a byte position in the caller's own text.
    throw;
  }
}

void require_below(std::span<const int32_t> ids, int limit, std::string_view what, const Call& call,
                   size_t index) {
  const auto bad = std::ranges::find_if(ids, [limit](int32_t id) { return id < 0 || id >= limit; });
  if (bad == ids.end()) return;
  fail(Code::kInvalidArgument, "input {} has {} {} at position {}, but those of {} run from 0 to {}", index,
       what, *bad, bad - ids.begin(), call.model().info.name, limit - 1);
}

// Ids that are too many are cut as their text would be: the special token at the cut end stays.
Encoding take_ids(const Call& call, size_t index, const TokenInput& input, const EncodeOptions& options) {
  const LoadedModel& model = call.model();
  if (!input.type_ids.empty() && input.type_ids.size() != input.ids.size()) {
    fail(Code::kInvalidArgument, "input {} has {} token ids but {} type ids; send as many, or none", index,
         input.ids.size(), input.type_ids.size());
  }
  require_below(input.ids, model.tables.vocabulary, "token id", call, index);
  require_below(input.type_ids, model.tables.token_types, "type id", call, index);

  const size_t kept = std::min(input.ids.size(), options.max_tokens);
  const bool truncated = kept < input.ids.size();
  const bool right = options.side == TruncationSide::kRight;
  const auto cut_end = [right](auto& ids) -> auto& { return right ? ids.back() : ids.front(); };
  const bool keeps_special =
      truncated && !model.template_ids.empty() && cut_end(input.ids) == cut_end(model.template_ids);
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

// The prompt stands before the first text, whose tokens are of type 0.
void discount_prompt(Encoding& encoding, uint32_t prompt_bytes) {
  for (size_t i = 0; i < encoding.details.size() && encoding.type_ids[i] == 0; ++i) {
    TokenDetail& token = encoding.details[i];
    token.begin -= std::min(token.begin, prompt_bytes);
    token.end -= std::min(token.end, prompt_bytes);
  }
}

}  // namespace

Encoding encode_for_model(const Call& call, size_t index) {
  const LoadedModel& model = call.model();
  const CallInput& input = call.request().inputs[index];
  const auto* tokens = std::get_if<TokenInput>(&input);
  Encoding encoding = tokens != nullptr ? take_ids(call, index, *tokens, options_of(call))
                                        : encode_text(call, input, options_of(call));

  if (encoding.ids.empty()) fail(Code::kInvalidArgument, "input {} has no tokens; send at least one", index);
  if (encoding.truncated && !call.request().truncate) {
    fail(Code::kInvalidArgument, "input {} has {} tokens, but {} takes {}; allow truncation, or shorten it",
         index, encoding.full_length, model.info.name, model.info.max_input_tokens);
  }
  if (tokens == nullptr) require_below(encoding.type_ids, model.tables.token_types, "type id", call, index);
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
  Encoding encoding = encode_text(call, input, how);
  discount_prompt(encoding, static_cast<uint32_t>(call.prompt().size()));
  return encoding;
}

}  // namespace fuseline
