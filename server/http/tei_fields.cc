#include "server/http/tei_fields.h"

#include <string>

namespace fuseline {

Request request_for(Exchange& exchange, const Json& body, TeiTask task) {
  return {.model = tei_model(exchange.gateway(), task, body["model"].optional_string().value_or("")).name,
          .truncate = exchange.options().auto_truncate,
          .side = TruncationSide::kRight};
}

size_t count_inputs(const Json& list) {
  if (list.size() == 0) throw EmptyListError(list.path());
  return list.size();
}

std::vector<CallInput> read_inputs(Exchange& exchange, const Json& inputs) {
  const auto read_one = [&](const Json& input) -> CallInput {
    if (input.is_string()) return TextInput{input.string()};
    if (!input.is_list()) input.reject("a string, or a list of token ids");
    return TokenInput{exchange.keep(input.token_ids())};
  };
  if (!inputs.is_string() && !inputs.is_list()) inputs.reject("a string or a list");
  if (inputs.is_string() || inputs[0].is_number()) return {read_one(inputs)};
  std::vector<CallInput> all(count_inputs(inputs));
  for (size_t i = 0; i < all.size(); ++i) all[i] = read_one(inputs[i]);
  return all;
}

void add_timing_headers(Exchange& exchange, const Request& request, const Reply& reply) {
  exchange.response().headers =
      TeiCost{count_characters(request), count_tokens(reply), reply.timings}.headers();
}

}  // namespace fuseline
