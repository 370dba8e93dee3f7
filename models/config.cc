#include "models/config.h"

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/status.h"

namespace fuseline {

using Json = nlohmann::json;

struct Config::Node {
  std::shared_ptr<const Json> value;  // Shares ownership of the whole document. Never null.
  std::string file;
  std::string key;  // "size.height"; empty at the root.

  Config child(const Json& part, std::string name) const {
    return Config(std::make_shared<Node>(Node{{value, &part}, file, std::move(name)}));
  }
  Config member(const Json& part, std::string_view name) const {
    return child(part, key.empty() ? std::string(name) : text("{}.{}", key, name));
  }
};

Config::Config() : Config(parse("null", "")) {}

Config Config::parse(std::string_view json, std::string file) {
  std::shared_ptr<const Json> value;
  try {
    value = std::make_shared<Json>(Json::parse(json));
  } catch (const Json::exception& error) {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);             // The library's own error number.
    cause = cause.substr(0, cause.find("; last read: "));  // Raw bytes of the file, of any length.
    fail(Code::kDataLoss, "{} is not valid JSON in UTF-8: {}", file, cause);
  }
  return Config(std::make_shared<Node>(Node{std::move(value), std::move(file), ""}));
}

Config Config::read(const std::filesystem::path& file) {
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored)) {
    fail(Code::kDataLoss, "{} is a folder, but must be a JSON file", file.string());
  }
  std::ifstream stream(file, std::ios::binary);
  if (!stream) {
    const int error = errno;
    fail(error == EACCES ? Code::kPermissionDenied : Code::kNotFound, "cannot read {}: {}", file.string(),
         std::generic_category().message(error));
  }
  return parse(std::string(std::istreambuf_iterator<char>(stream), {}), file.string());
}

Config Config::read_optional(const std::filesystem::path& file) {
  // A broken link is a damaged cache, not an absent file.
  std::error_code ignored;
  const bool absent =
      std::filesystem::symlink_status(file, ignored).type() == std::filesystem::file_type::not_found;
  return absent ? parse("null", file.string()) : read(file);
}

Config::operator bool() const { return !node_->value->is_null(); }
bool Config::is_number() const { return node_->value->is_number(); }
bool Config::is_string() const { return node_->value->is_string(); }
bool Config::is_list() const { return node_->value->is_array(); }
bool Config::is_object() const { return node_->value->is_object(); }
bool Config::empty() const { return node_->value->empty(); }
bool Config::is_null(std::string_view key) const { return node_->value->contains(key) && !(*this)[key]; }

Config Config::operator[](std::string_view key) const {
  static const Json kAbsent;
  const Json& value = *node_->value;
  if (*this && !value.is_object()) invalid("an object");
  const auto found = value.find(key);
  return node_->member(found == value.end() ? kAbsent : *found, key);
}

std::vector<Config> Config::items() const {
  if (*this && !is_list()) invalid("a list");
  std::vector<Config> items;
  for (const Json& item : *node_->value) {
    items.push_back(node_->child(item, text("{}[{}]", node_->key, items.size())));
  }
  return items;
}

std::vector<std::pair<std::string, Config>> Config::members() const {
  const Json& value = *node_->value;
  if (*this && !value.is_object()) invalid("an object");
  std::vector<std::pair<std::string, Config>> members;
  for (auto it = value.begin(); it != value.end(); ++it) {
    members.emplace_back(it.key(), node_->member(*it, it.key()));
  }
  return members;
}

int64_t Config::integer(int64_t least, int64_t most) const {
  const double value = is_number() ? number() : NAN;
  if (value != std::floor(value) || value < static_cast<double>(least) || value > static_cast<double>(most)) {
    invalid(text("a whole number from {} to {}", least, most));
  }
  return static_cast<int64_t>(value);
}

int Config::size() const { return static_cast<int>(integer(1, 1 << 24)); }

double Config::number() const {
  if (!is_number()) invalid("a number");
  return node_->value->get<double>();
}

std::string Config::string() const {
  if (!is_string()) invalid("a string");
  return node_->value->get<std::string>();
}

bool Config::flag_or(bool fallback) const {
  if (!*this) return fallback;
  if (!node_->value->is_boolean()) invalid("true or false");
  return node_->value->get<bool>();
}

std::string Config::describe() const {
  constexpr size_t kLongest = 120;
  const Json& value = *node_->value;
  std::string shown = "missing";
  if (std::ranges::any_of(value, &Json::is_structured)) {
    shown = value.is_array() ? "a list" : "an object";  // Printing recurses, and the depth has no limit.
  } else if (*this) {
    shown = value.dump(-1, ' ', /*ensure_ascii=*/true);
    if (shown.size() > kLongest) shown.replace(kLongest, std::string::npos, "...");
  }
  return text("{}: {} is {}", node_->file, node_->key.empty() ? "the content" : node_->key, shown);
}

void Config::invalid(std::string_view expected) const {
  fail(Code::kDataLoss, "{}, but must be {}", describe(), expected);
}

void Config::unsupported(std::string_view supported) const {
  fail(Code::kUnsupported, "{}, but Fuseline supports {}", describe(), supported);
}

void Config::require_flag(bool value) const {
  if (flag_or(value) != value) unsupported(text("only {}", value));
}

void Config::require_string(std::string_view value) const {
  if (string_or(value) != value) unsupported(text("only \"{}\"", value));
}

void Config::require_empty() const {
  if (!empty()) unsupported("only models without it");
}

std::filesystem::path path_inside(const std::filesystem::path& folder, const Config& source) {
  const std::filesystem::path name = source.string_or("");
  if (name.is_absolute() || std::ranges::find(name, "..") != name.end() ||
      name.native().find('\0') != std::string::npos) {
    source.invalid("a path inside the model's folder");
  }
  return name.empty() ? folder : folder / name;
}

}  // namespace fuseline
