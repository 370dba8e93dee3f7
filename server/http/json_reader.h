// A request's body as JSON, read field by field, with errors that say where.
#pragma once

#include <boost/json/fwd.hpp>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace fuseline {

// A place in a document, which must outlive it and the views that it gives. A field that is null counts as
// absent. Asking for the wrong type throws kInvalidArgument: "inputs[2] must be a string, but is a number".
class Json {
 public:
  explicit operator bool() const { return value_ != nullptr; }
  bool is_string() const;
  bool is_number() const;
  bool is_list() const;
  bool is_object() const;

  // Every field of an absent object is absent.
  Json operator[](std::string_view field) const;
  Json operator[](size_t index) const;  // Absent past the end.
  size_t size() const;                  // Of a list.

  std::string_view string() const;  // Valid UTF-8.
  bool boolean() const;
  int64_t integer(int64_t least, int64_t most) const;  // 2.0 passes for 2.
  float number() const;
  std::vector<int32_t> token_ids() const;
  // The index of the string among `names`, which are in lower case; the string may be in any.
  size_t choice(std::initializer_list<std::string_view> names) const;

  std::optional<std::string_view> optional_string() const;
  bool boolean_or(bool absent) const { return *this ? boolean() : absent; }
  std::optional<int> optional_count(int least) const;

  // Throws "`path` must be `expected`, but is ...".
  [[noreturn]] void reject(std::string_view expected) const;
  // "inputs[2].text", or "the body".
  std::string path() const;

 private:
  friend class JsonDocument;

  Json(const boost::json::value* value, std::string path);

  const boost::json::value* value_;
  std::string path_;
};

class JsonDocument {
 public:
  // Takes UTF-8, with or without a byte-order mark; no bytes at all stand for {}. Throws HttpError with the
  // line and column of a fault, or for more values or levels than any call has a use for.
  explicit JsonDocument(std::string_view bytes, size_t max_depth = 64);
  ~JsonDocument();

  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  Json root() const;

 private:
  struct Parsed;
  std::unique_ptr<Parsed> parsed_;
};

}  // namespace fuseline
