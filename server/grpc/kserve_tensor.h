// One input tensor of a KServe request, whether its elements came raw or typed.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "inference/kserve.pb.h"

namespace fuseline::rpc {

// A view of the message. Everything here throws kInvalidArgument, naming the tensor.
class InputTensor {
 public:
  InputTensor(const inference::ModelInferRequest& message, int index);

  const std::string& name() const { return tensor_.name(); }
  std::span<const int64_t> shape() const { return std::span(tensor_.shape().data(), tensor_.shape_size()); }

  // `wanted` says in the message what the shape must be.
  void require_shape(bool fits, std::string_view wanted) const;

  // Each checks the data type, and that there are as many elements as the shape says.
  std::vector<std::string_view> strings() const;
  std::span<const float> floats() const;
  std::vector<int32_t> integers() const;  // From INT64 or INT32, of the shape [N, L].

 private:
  void require_type(bool fits, std::string_view wanted) const;
  void require_count(int64_t found, std::string_view field) const;
  template <typename T>
  std::span<const T> numbers(const google::protobuf::RepeatedField<T>& typed, std::string_view field) const;

  const inference::ModelInferRequest::InferInputTensor& tensor_;
  const std::string* raw_ = nullptr;  // Null if the elements are typed.
  int64_t count_ = 1;
};

}  // namespace fuseline::rpc
