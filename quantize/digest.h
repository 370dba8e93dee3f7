// Tells weights, samples and plans apart. It guards against accidents, not against forgery.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "models/model.h"

namespace fuseline {

// A chain of XXH3 hashes. Plan files hold its values, so what is added, and in what order, is a stored
// format.
class Digest {
 public:
  template <typename... Values>
  Digest& add(const Values&... values) {
    (add_one(values), ...);
    return *this;
  }

  std::string hex() const;

 private:
  void add_bytes(const void* data, size_t bytes);
  void add_one(std::string_view text) { add_bytes(text.data(), text.size()); }
  void add_one(const Tensor& tensor);
  void add_one(const NormWeights& norm) { add(norm.gain, norm.bias, norm.epsilon, norm.kind); }
  void add_one(const Value& value) { add(value.id, value.first_column, value.columns); }

  template <typename Number>
    requires std::is_arithmetic_v<Number> || std::is_enum_v<Number>
  void add_one(const Number& number) {
    add_bytes(&number, sizeof number);
  }
  template <typename Number>
  void add_one(const std::vector<Number>& numbers) {
    add_bytes(numbers.data(), numbers.size() * sizeof(Number));
  }

  uint64_t state_ = 0;
};

// Of all the weights and settings behind a model's main output. It reads every weight once.
std::string fingerprint(const Model& model);

}  // namespace fuseline
