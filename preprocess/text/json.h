// Reading JSON, with errors that say where they are.
#pragma once

#include <limits>
#include <nlohmann/json.hpp>
#include <string_view>
#include <type_traits>
#include <utility>

#include "base/status.h"

namespace fuseline::tokenize {

using Json = nlohmann::json;

// Runs `read`, and starts the message of whatever it throws with `name`: a file, or a part of one.
template <typename Read>
auto within(std::string_view name, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", name, error.what());
  } catch (const Json::exception& error) {
    // Drops the library's "[json.exception.type_error.302] ".
    const std::string_view message = error.what();
    fail(Code::kDataLoss, "{}: {}", name, message.substr(message.find(' ') + 1));
  }
}

// Throws unless `contents` is a JSON object.
Json parse_object(std::string_view contents);

// Null if absent.
const Json& member(const Json& object, const char* key);

// The library would cast any number to an integer type, whether it fits or not.
template <typename T>
T read_as(const Json& value) {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    if (!value.is_number_unsigned() || !std::in_range<T>(value.get<uint64_t>())) {
      fail(Code::kDataLoss, "expected a whole number from 0 to {}, but found {:.40}",
           std::numeric_limits<T>::max(), value.dump());
    }
  }
  return value.get<T>();
}

// `fallback` if absent or null.
template <typename T>
T member_or(const Json& object, const char* key, const T& fallback) {
  const Json& value = member(object, key);
  return value.is_null() ? fallback : within(key, [&] { return read_as<T>(value); });
}

// A token id or a type id.
int32_t read_id(const Json& value);

}  // namespace fuseline::tokenize
