// The two kinds of gRPC call. Each checks the key and the limits, carries exchanges, and deletes itself.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "server/grpc/exchange.h"
#include "server/grpc/open_calls.h"

namespace fuseline::rpc {

using Reactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// For a method with one request, however many responses. A full queue refuses the call.
Reactor* begin_unary(const Endpoint& endpoint, grpc::CallbackServerContext& context, OpenCalls& calls);

// Runs many requests at once, and answers them in order. It stops reading while the queue is full or the
// client is behind, and HTTP/2's flow control then stops the client.
Reactor* begin_stream(const Endpoint& endpoint, grpc::CallbackServerContext& context, OpenCalls& calls);

// What the two share.

Origin origin_of(const Endpoint& endpoint, const grpc::CallbackServerContext& context);
// Whether the call may go on, by its key and by `place`, which `OpenCalls::join` gave. A probe needs neither.
Status check_caller(const Endpoint& endpoint, const grpc::CallbackServerContext& context,
                    const Status& place);
// For a call that ends with no exchange.
void record_refusal(const Endpoint& endpoint, const Status& reason);
void add_headers(const Answer& answer, grpc::CallbackServerContext& context);

}  // namespace fuseline::rpc
