// fuseline.v1's messages in Protobuf's JSON mapping. Protobuf's own converter prints a float many times as
// slowly, and its errors differ from those of the other routes.
#pragma once

#include <google/protobuf/message.h>

#include "server/http/json_reader.h"
#include "server/http/json_writer.h"

namespace fuseline {

// A field may be spelt "top_k" or "topK", and an unknown one is passed over. An enum's value is its number or
// its name, for which the last words in any case will do: "left" for TRUNCATION_LEFT. Throws
// kInvalidArgument.
void read_message(const Json& json, google::protobuf::Message& message);

// Names are in lowerCamelCase, and fields at their defaults are left out.
void write_message(const google::protobuf::Message& message, JsonWriter& out);

}  // namespace fuseline
