#include "cli/config_file.h"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <system_error>

#include "base/status.h"

namespace fuseline {
namespace {

using nlohmann::json;

std::string flag_name(std::string key) {
  std::ranges::replace(key, '_', '-');
  return key;
}

json parse(const std::string& contents) {
  if (contents.starts_with("\xff\xfe") || contents.starts_with("\xfe\xff") ||
      contents.find('\0') != std::string::npos) {
    fail(Code::kInvalidArgument, "it is UTF-16 or binary; save it as UTF-8");
  }
  // The parser itself would keep the last of two values without a word.
  std::vector<std::set<std::string>> keys;
  const auto refuse_repeats = [&](int /*depth*/, json::parse_event_t event, const json& value) {
    if (event == json::parse_event_t::object_start) keys.emplace_back();
    if (event == json::parse_event_t::object_end) keys.pop_back();
    if (event == json::parse_event_t::key &&
        !keys.back().insert(flag_name(value.get<std::string>())).second) {
      fail(Code::kInvalidArgument, "\"{}\" is given twice", value.get<std::string>());
    }
    return true;
  };
  try {
    return json::parse(contents, refuse_repeats, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const json::exception& error) {
    std::string_view what = error.what();  // "[json.exception.parse_error.101] parse error at line ..."
    what = what.substr(0, what.find("; last read"));  // Which may be the key.
    fail(Code::kInvalidArgument, "expected JSON, but: {}", what.substr(what.find(' ') + 1));
  }
}

ConfigFile::Values read_values(const json& object) {
  ConfigFile::Values values;
  for (const auto& [key, value] : object.items()) {
    if (value.is_structured()) {
      fail(Code::kInvalidArgument, "\"{}\" must be a string or a number, but is an {}", key,
           value.type_name());
    }
    if (!value.is_null())
      values[flag_name(key)] = value.is_string() ? value.get<std::string>() : value.dump();
  }
  return values;
}

ConfigFile::Entry read_entry(const json& entry, size_t index) {
  if (entry.is_string()) return {.model = entry.get<std::string>()};
  if (!entry.is_object() || !entry.contains("model") || !entry["model"].is_string()) {
    fail(Code::kInvalidArgument, R"(models[{}] must be a string, or an object with a "model" string)", index);
  }
  ConfigFile::Entry result{.model = entry["model"].get<std::string>(), .values = read_values(entry)};
  result.values.erase("model");
  return result;
}

ConfigFile read_root(json root) {
  if (!root.is_object())
    fail(Code::kInvalidArgument, "expected a JSON object, but found {}", root.type_name());
  const json models = root["models"];
  root.erase("models");
  if (!models.is_null() && !models.is_array()) {
    fail(Code::kInvalidArgument, "\"models\" must be an array, but is of type {}", models.type_name());
  }
  ConfigFile config{.values = read_values(root)};
  for (const json& entry : models) config.models.push_back(read_entry(entry, config.models.size()));
  return config;
}

}  // namespace

ConfigFile read_config_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  const int error = file ? EISDIR : errno;
  if (!file || std::filesystem::is_directory(path)) {
    fail(Code::kNotFound, "cannot read the config file {}: {}", path.string(),
         std::generic_category().message(error));
  }
  std::ostringstream contents;
  contents << file.rdbuf();
  try {
    return read_root(parse(contents.str()));
  } catch (const Error& fault) {
    fail(fault.code(), "{}: {}", path.string(), fault.what());
  }
}

}  // namespace fuseline
