#include "server/grpc/kserve_tensor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "base/status.h"
#include "server/escape.h"

namespace fuseline::rpc {
namespace {

static_assert(std::endian::native == std::endian::little, "raw tensors are read and written in place");

std::string shape_text(std::span<const int64_t> shape) {
  constexpr size_t kShown = 8;
  std::string sizes;
  for (const int64_t size : shape.first(std::min(shape.size(), kShown))) {
    sizes += text("{}{}", sizes.empty() ? "" : ", ", size);
  }
  return text("[{}{}]", sizes, shape.size() > kShown ? ", ..." : "");
}

}  // namespace

InputTensor::InputTensor(const inference::ModelInferRequest& message, int index)
    : tensor_(message.inputs(index)) {
  if (!message.raw_input_contents().empty()) {
    if (message.raw_input_contents_size() != message.inputs_size()) {
      fail(Code::kInvalidArgument,
           "the call has {} tensors but {} raw_input_contents; send one for each, or none",
           message.inputs_size(), message.raw_input_contents_size());
    }
    if (tensor_.contents().ByteSizeLong() > 0) {
      fail(Code::kInvalidArgument, "{} has contents, and the call has raw_input_contents; send one of them",
           name());
    }
    raw_ = &message.raw_input_contents(index);
  }
  // No message can hold more, and so no product overflows.
  for (const int64_t size : shape()) {
    require_shape(size >= 0 && size <= INT32_MAX && size * count_ <= INT32_MAX, "the sizes of what it holds");
    count_ *= size;
  }
}

void InputTensor::require_shape(bool fits, std::string_view wanted) const {
  if (fits) return;
  fail(Code::kInvalidArgument, "{} has the shape {}, but must have {}", name(), shape_text(shape()), wanted);
}

void InputTensor::require_type(bool fits, std::string_view wanted) const {
  if (fits) return;
  fail(Code::kInvalidArgument, "{} has the datatype \"{}\", but must have {}", name(),
       abridged(tensor_.datatype(), 40), wanted);
}

void InputTensor::require_count(int64_t found, std::string_view field) const {
  if (found == count_) return;
  fail(Code::kInvalidArgument, "{} has {} elements in {}, but its shape {} needs {}", name(), found, field,
       shape_text(shape()), count_);
}

std::vector<std::string_view> InputTensor::strings() const {
  require_type(tensor_.datatype() == "BYTES", "BYTES");
  if (raw_ == nullptr) {
    const auto& typed = tensor_.contents().bytes_contents();
    require_count(typed.size(), "bytes_contents");
    return {typed.begin(), typed.end()};
  }
  std::vector<std::string_view> elements;
  int64_t found = 0;
  for (std::string_view rest = *raw_; !rest.empty(); ++found) {
    uint32_t size = 0;
    std::memcpy(&size, rest.data(), std::min(sizeof(size), rest.size()));
    if (rest.size() < sizeof(size) + size) {
      fail(
          Code::kInvalidArgument,
          "element {} of {} runs past the end of its raw_input_contents; put each one's length before it, in "
          "four little-endian bytes",
          found, name());
    }
    if (found < count_) elements.push_back(rest.substr(sizeof(size), size));
    rest.remove_prefix(sizeof(size) + size);
  }
  require_count(found, "raw_input_contents");
  return elements;
}

// A string's memory is aligned for any of these.
template <typename T>
std::span<const T> InputTensor::numbers(const google::protobuf::RepeatedField<T>& typed,
                                        std::string_view field) const {
  if (raw_ == nullptr) {
    require_count(typed.size(), field);
    return std::span(typed.data(), count_);
  }
  if (raw_->size() != count_ * sizeof(T)) {
    fail(Code::kInvalidArgument, "{} has {} bytes in raw_input_contents, but {} of the shape {} needs {}",
         name(), raw_->size(), tensor_.datatype(), shape_text(shape()), count_ * sizeof(T));
  }
  return std::span(reinterpret_cast<const T*>(raw_->data()), count_);
}

std::span<const float> InputTensor::floats() const {
  require_type(tensor_.datatype() == "FP32", "FP32");
  return numbers(tensor_.contents().fp32_contents(), "fp32_contents");
}

std::vector<int32_t> InputTensor::integers() const {
  if (tensor_.datatype() == "INT32") {
    const std::span<const int32_t> values = numbers(tensor_.contents().int_contents(), "int_contents");
    return {values.begin(), values.end()};
  }
  require_type(tensor_.datatype() == "INT64", "INT64 or INT32");
  const std::span<const int64_t> values = numbers(tensor_.contents().int64_contents(), "int64_contents");
  for (size_t i = 0; i < values.size(); ++i) {
    if (!std::in_range<int32_t>(values[i])) {
      fail(Code::kInvalidArgument, "input {} has {} at position {} of its {}, which no model takes",
           i / shape().back(), values[i], i % shape().back(), name());
    }
  }
  return {values.begin(), values.end()};
}

}  // namespace fuseline::rpc
