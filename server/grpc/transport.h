// The two kinds of gRPC call. Each checks the key, carries exchanges, and deletes itself.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include "server/grpc/exchange.h"

namespace fuseline::rpc {

using StreamReactor = grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>;

// Takes the bytes of `request`. A full queue refuses the call.
grpc::ServerUnaryReactor* begin_unary(const Endpoint& endpoint, grpc::CallbackServerContext& context,
                                      grpc::ByteBuffer& request, grpc::ByteBuffer& response);

// Runs many requests at once, and answers them in order. It stops reading while the queue is full or the
// client is behind, and HTTP/2's flow control then stops the client.
StreamReactor* begin_stream(const Endpoint& endpoint, grpc::CallbackServerContext& context);

// What the two share.
Origin origin_of(const Endpoint& endpoint, const grpc::CallbackServerContext& context);
Status check_key(const Endpoint& endpoint, const grpc::CallbackServerContext& context);
void add_headers(const Answer& answer, grpc::CallbackServerContext& context);

}  // namespace fuseline::rpc
