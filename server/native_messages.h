// The messages of fuseline.v1, to and from the engine's structs.
#pragma once

#include <optional>
#include <span>

#include "engine/generation_feed.h"
#include "fuseline/v1/inference.pb.h"

namespace fuseline {

// Each result has views of its message. They throw kInvalidArgument for an enum value that this server lacks.
Request to_request(const v1::EmbedRequest& message);
Request to_request(const v1::RerankRequest& message);
Request to_request(const v1::ClassifyRequest& message);
Request to_request(const v1::TagRequest& message);
Request to_request(const v1::GenerateRequest& message);
Request to_request(const v1::EncodeImageRequest& message);
Request to_request(const v1::DecodeLatentsRequest& message);
Request to_request(const v1::TokenizeRequest& message);

EmbedOptions to_options(const v1::EmbedRequest& message);
RerankOptions to_options(const v1::RerankRequest& message);
ClassifyOptions to_options(const v1::ClassifyRequest& message);
TagOptions to_options(const v1::TagRequest& message);
GenerateOptions to_options(const v1::GenerateRequest& message);
EncodeImageOptions to_options(const v1::EncodeImageRequest& message);
DecodeLatentsOptions to_options(const v1::DecodeLatentsRequest& message);
TokenizeOptions to_options(const v1::TokenizeRequest& message);

// For a reply whose status is ok. Throws as `pack_vectors`, naming the input.
v1::EmbedResponse to_response(const v1::EmbedRequest& message, const EmbedReply& reply);
v1::RerankResponse to_response(const v1::RerankRequest& message, const RerankReply& reply);
v1::ClassifyResponse to_response(const v1::ClassifyRequest& message, const ClassifyReply& reply);
v1::TagResponse to_response(const v1::TagRequest& message, const TagReply& reply);
v1::GenerateResponse to_response(const v1::GenerateRequest& message, const GenerateReply& reply);
v1::EncodeImageResponse to_response(const v1::EncodeImageRequest& message, const EncodeImageReply& reply);
v1::DecodeLatentsResponse to_response(const v1::DecodeLatentsRequest& message,
                                      const DecodeLatentsReply& reply);
v1::TokenizeResponse to_response(const v1::TokenizeRequest& message, const TokenizeReply& reply);

// A stream's next message, if the feed has anything.
std::optional<v1::GenerateResponse> take_piece(GenerationFeed& feed);

v1::ListModelsResponse describe_models(std::span<const ModelInfo* const> models);

}  // namespace fuseline
