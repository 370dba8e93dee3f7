#include "server/http/json_reader.h"

#include <algorithm>
#include <boost/json/src.hpp>
#include <cmath>
#include <limits>
#include <utility>

#include "base/ascii.h"
#include "server/escape.h"
#include "server/http/json_fault.h"
#include "server/http/message.h"

namespace fuseline {
namespace {

namespace json = boost::json;

// "0," is two bytes of a body, but 24 of a document and more of a call.
void check_value_count(std::string_view bytes) {
  constexpr size_t kMostValues = 4'000'000;
  if (bytes.size() <= kMostValues) return;
  size_t values = 0;
  bool in_string = false;
  for (size_t i = 0; i < bytes.size(); ++i) {
    const char c = bytes[i];
    if (c == '\\') ++i;
    if (c == '"') in_string = !in_string;
    if (!in_string && (c == ',' || c == '[' || c == '{')) ++values;
  }
  if (values <= kMostValues) return;
  throw HttpError(413, Code::kInvalidArgument,
                  text("the body has {} JSON values, but {} are read; split the call", values, kMostValues));
}

json::value parse_json(std::string_view bytes, size_t max_depth, json::monotonic_resource& arena) {
  if (constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF"; bytes.starts_with(kByteOrderMark)) {
    bytes.remove_prefix(kByteOrderMark.size());
  }
  if (bytes.empty()) bytes = "{}";
  check_value_count(bytes);
  json::parse_options options;
  options.max_depth = max_depth;
  json::parser parser({}, options);
  parser.reset(&arena);
  boost::system::error_code error;
  const size_t read = parser.write(bytes.data(), bytes.size(), error);
  if (!error) return parser.release();
  throw HttpError(
      400, Code::kInvalidArgument,
      explain_json_fault(bytes, error == json::error::incomplete ? bytes.size() : read, max_depth));
}

std::string describe(const json::value* value) {
  if (value == nullptr) return "missing or null";
  if (value->is_object()) return "an object";
  if (value->is_array()) return text("a list of {}", value->get_array().size());
  if (value->is_string()) return text("the string \"{}\"", abridged(value->get_string(), 40));
  return value->is_double() ? text("{}", value->get_double()) : json::serialize(*value);
}

std::optional<int64_t> whole_number(const json::value& value, int64_t least, int64_t most) {
  boost::system::error_code error;
  const auto number = value.to_number<int64_t>(error);
  return error || number < least || number > most ? std::nullopt : std::optional(number);
}

}  // namespace

struct JsonDocument::Parsed {
  Parsed(std::string_view bytes, size_t max_depth)
      : arena(bytes.size() + 4096), root(parse_json(bytes, max_depth, arena)) {}

  json::monotonic_resource arena;
  json::value root;
};

JsonDocument::JsonDocument(std::string_view bytes, size_t max_depth)
    : parsed_(std::make_unique<Parsed>(bytes, max_depth)) {}
JsonDocument::~JsonDocument() = default;

Json JsonDocument::root() const { return {&parsed_->root, ""}; }

Json::Json(const json::value* value, std::string path)
    : value_(value != nullptr && value->is_null() ? nullptr : value), path_(std::move(path)) {}

bool Json::is_string() const { return *this && value_->is_string(); }
bool Json::is_number() const { return *this && value_->is_number(); }
bool Json::is_list() const { return *this && value_->is_array(); }
bool Json::is_object() const { return *this && value_->is_object(); }

Json Json::operator[](std::string_view field) const {
  if (*this && !is_object()) reject("an object");
  return {*this ? value_->get_object().if_contains(field) : nullptr,
          std::string(path_).append(path_.empty() ? "" : ".").append(field)};
}

Json Json::operator[](size_t index) const {
  const json::value* item = index < size() ? &value_->get_array()[index] : nullptr;
  return {item, path_ + '[' + std::to_string(index) + ']'};
}

size_t Json::size() const {
  if (!is_list()) reject("a list");
  return value_->get_array().size();
}

std::string_view Json::string() const {
  if (!is_string()) reject("a string");
  return value_->get_string();
}

bool Json::boolean() const {
  if (!*this || !value_->is_bool()) reject("true or false");
  return value_->get_bool();
}

int64_t Json::integer(int64_t least, int64_t most) const {
  const std::optional<int64_t> number = *this ? whole_number(*value_, least, most) : std::nullopt;
  if (!number) reject(text("a whole number from {} to {}", least, most));
  return *number;
}

float Json::number() const {
  if (!is_number()) reject("a number");
  const auto value = value_->to_number<double>();
  if (std::abs(value) > std::numeric_limits<float>::max()) reject("within the range of fp32");
  return static_cast<float>(value);
}

// The engine refuses those that its model lacks, with the range.
std::vector<int32_t> Json::token_ids() const {
  using Limits = std::numeric_limits<int32_t>;
  std::vector<int32_t> ids(size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const std::optional<int64_t> id = whole_number(value_->get_array()[i], Limits::min(), Limits::max());
    if (!id) (*this)[i].reject("a token id");
    ids[i] = static_cast<int32_t>(*id);
  }
  return ids;
}

size_t Json::choice(std::initializer_list<std::string_view> names) const {
  const auto* found = is_string() ? std::ranges::find(names, ascii_lower(string())) : names.end();
  if (found != names.end()) return found - names.begin();
  std::string expected;
  for (const std::string_view name : names)
    expected += text("{}\"{}\"", expected.empty() ? "" : " or ", name);
  reject(expected);
}

std::optional<std::string_view> Json::optional_string() const {
  return *this ? std::optional(string()) : std::nullopt;
}

std::optional<int> Json::optional_count(int least) const {
  return *this ? std::optional<int>(integer(least, std::numeric_limits<int>::max())) : std::nullopt;
}

void Json::reject(std::string_view expected) const {
  fail(Code::kInvalidArgument, "{} must be {}, but is {}", path(), expected, describe(value_));
}

std::string Json::path() const { return path_.empty() ? "the body" : path_; }

}  // namespace fuseline
