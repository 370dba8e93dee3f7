// The messages of fuseline.v1, to and from the engine's structs.
#pragma once

#include <span>
#include <string_view>

#include "engine/call.h"
#include "fuseline/v1/inference.pb.h"

namespace fuseline {

// Each result has views of its message. They throw kInvalidArgument for an enum value that this server lacks.
Request to_request(const v1::EmbedRequest& message);
Request to_request(const v1::ClassifyRequest& message);
Request to_request(const v1::TokenizeRequest& message);

EmbedOptions to_options(const v1::EmbedRequest& message);
ClassifyOptions to_options(const v1::ClassifyRequest& message);
TokenizeOptions to_options(const v1::TokenizeRequest& message);

// For a reply whose status is ok.
v1::EmbedResponse to_response(const v1::EmbedRequest& message, const EmbedReply& reply);
v1::ClassifyResponse to_response(const v1::ClassifyRequest& message, const ClassifyReply& reply);
v1::TokenizeResponse to_response(const v1::TokenizeRequest& message, const TokenizeReply& reply);

v1::ListModelsResponse describe_models(std::span<const ModelInfo* const> models);

// Counts a request's inputs without parsing it, which would cost over 100 bytes for each, however small.
// Throws kInvalidArgument if they are more than any model's queue holds.
void check_input_count(google::protobuf::io::ZeroCopyInputStream& bytes,
                       std::span<const ModelInfo* const> models);

// Why Protobuf refused `bytes` as a message of `type`, which it does not say. Usually a string is not UTF-8,
// and then this names the input, the field and the byte.
Status explain_bad_message(const google::protobuf::Descriptor& type, std::string_view bytes);

}  // namespace fuseline
