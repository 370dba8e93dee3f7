// What can be learnt from the bytes of a gRPC request without Protobuf's parser, or after it has
// failed.
#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <cstdint>
#include <string_view>

#include "base/status.h"

namespace fuseline {

// Counts the strings and messages in a request's lists without parsing it, which would cost up to 100 bytes
// for each, however small. Throws kInvalidArgument if they are far more than `most`, the largest queue.
void check_input_count(const google::protobuf::Descriptor& type,
                       google::protobuf::io::ZeroCopyInputStream& bytes, int64_t most);

// Throws kInvalidArgument for a response that Protobuf cannot hold.
void check_reply_size(size_t bytes);

// Why Protobuf refused `bytes` as a message of `type`, which it does not say. Usually a string is not UTF-8,
// and then this names the input, the field and the byte.
Status explain_bad_message(const google::protobuf::Descriptor& type, std::string_view bytes);

}  // namespace fuseline
