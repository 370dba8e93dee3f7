// A tiny model for each task, and calls to them by every protocol: the seeds of the request fuzzer, and the
// traffic of the soak.
#pragma once

#include <google/protobuf/descriptor.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tests/models/tiny_models.h"

namespace fuseline::fuzz {

// By name. A server must load them in this order.
std::map<std::string, tiny::Folder> example_models();

struct ExampleCall {
  std::string verb;  // "GET", "POST" or "gRPC".
  std::string path;
  std::string body;  // JSON. For gRPC, in Protobuf's mapping.
};

std::vector<ExampleCall> valid_calls();
std::vector<ExampleCall> invalid_calls();

// For "/package.Service/Method". Throws kNotFound.
const google::protobuf::MethodDescriptor& grpc_method(std::string_view path);
// The method's request on the wire. Throws kInvalidArgument.
std::string wire_message(const google::protobuf::MethodDescriptor& method, std::string_view json);

}  // namespace fuseline::fuzz
