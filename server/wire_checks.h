// What can be learnt from the bytes of a gRPC request without Protobuf's parser, or after it has
// failed.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <cstdint>
#include <string_view>

#include "base/status.h"

namespace fuseline {

struct ParseLimits {
  int64_t inputs = 0;  // Of the largest queue.
  int64_t bytes = 0;   // --max-message-bytes
};

// Walks a request without parsing it, which would cost up to 100 bytes for each string or message in a list,
// however small, and 8 for an integer that came in one. Throws kInvalidArgument if it has far more of the
// first than `most.inputs`, or if the second would pass `most.bytes`.
void check_parsed_size(const google::protobuf::Descriptor& type,
                       google::protobuf::io::ZeroCopyInputStream& bytes, const ParseLimits& most);

// Throws kInvalidArgument for a response that Protobuf cannot hold.
void check_reply_size(size_t bytes);

// Why Protobuf refused `bytes` as a message of `type`, which it does not say. Usually a string is not UTF-8,
// and then this names the input, the field and the byte.
Status explain_bad_message(const google::protobuf::Descriptor& type, std::string_view bytes);

}  // namespace fuseline
