// JSON written straight into a reply's bytes. Commas come by themselves.
//
//   out.open_object().key("index").integer(0).key("embedding").numbers(values).close_object();
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace fuseline {

class JsonWriter {
 public:
  JsonWriter& open_object() { return literal("{"); }
  JsonWriter& close_object() { return close('}'); }
  JsonWriter& open_list() { return literal("["); }
  JsonWriter& close_list() { return close(']'); }

  // For a name that needs no escapes.
  JsonWriter& key(std::string_view name);
  JsonWriter& any_key(std::string_view name);

  JsonWriter& string(std::string_view bytes);  // Bytes that are not UTF-8 become U+FFFD.
  JsonWriter& base64(std::string_view bytes);
  JsonWriter& boolean(bool value) { return literal(value ? "true" : "false"); }
  JsonWriter& null() { return literal("null"); }
  JsonWriter& integer(int64_t value) { return literal(std::to_string(value)); }
  // Finite values, in the fewest digits that read back as the same. A whole one is "1.0", so that it stays a
  // float in every language.
  JsonWriter& number(float value);
  JsonWriter& number(double value);
  JsonWriter& numbers(std::span<const float> values);  // As a list.

  // Makes room for that many more bytes.
  void reserve(size_t bytes);
  // The document, and a line feed for whoever reads it in a terminal. Empty if nothing was written.
  std::string take();

 private:
  JsonWriter& literal(std::string_view value);
  JsonWriter& close(char bracket);
  char* extend(size_t bytes);

  std::string bytes_;
};

}  // namespace fuseline
