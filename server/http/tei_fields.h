// The fields and headers that TEI's routes share. OpenAI's and Cohere's have some of them too.
#pragma once

#include <vector>

#include "server/http/exchange.h"
#include "server/tei.h"

namespace fuseline {

// A request without inputs, for the model that the body's `model` chooses, cut on the right if
// --auto-truncate.
Request request_for(Exchange& exchange, const Json& body, TeiTask task);

// The size of a list, which must not be empty.
size_t count_inputs(const Json& list);

// A text, a list of token ids, or a list of either.
std::vector<CallInput> read_inputs(Exchange& exchange, const Json& inputs);

// x-compute-tokens, x-queue-time and the like.
void add_timing_headers(Exchange& exchange, const Request& request, const Reply& reply);

// `Exchange::call` within --max-client-batch-size, and with those headers. `write` also gets the exchange's
// writer.
template <typename Options, typename ReplyType, typename Write>
void tei_call(Exchange& exchange, Method method, EngineEntry<Options, ReplyType> entry, Request request,
              const Options& options, Write write) {
  check_client_batch(exchange.gateway(), request.inputs.size());
  exchange.call(method, entry, std::move(request), options,
                [&exchange, write](const Request& sent, const ReplyType& reply) {
                  add_timing_headers(exchange, sent, reply);
                  write(sent, reply, exchange.out());
                });
}

}  // namespace fuseline
