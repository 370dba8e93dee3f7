#include "hub/settings.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include "hub/files.h"
#include "hub/text.h"

namespace fuseline {
namespace {

namespace fs = std::filesystem;

// The first of the variables that is set and not blank.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && !hub::trim(value).empty()) return std::string(hub::trim(value));
  }
  return {};
}

bool flag(std::initializer_list<const char*> names) {
  const std::string value = hub::lower(variable(names));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

// Replaces $NAME and ${NAME} where NAME is set, since a container's settings pass through no shell.
std::string expand_variables(std::string value) {
  constexpr std::string_view kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  for (size_t at = value.find('$'); at != std::string::npos; at = value.find('$', at)) {
    const bool braced = value[at + 1] == '{';
    const size_t first = at + (braced ? 2 : 1);
    const size_t end = std::min(value.find_first_not_of(kLetters, first), value.size());
    const char* found = std::getenv(value.substr(first, end - first).c_str());
    if (found == nullptr || (braced && value[end] != '}')) {
      at = end;
      continue;
    }
    value.replace(at, end + (braced ? 1 : 0) - at, found);
    at += std::string_view(found).size();
  }
  return value;
}

fs::path path_variable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = variable(names);
  return value.empty() ? fallback : hub::expand_home(expand_variables(value));
}

std::string find_token(const fs::path& home) {
  if (flag({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) token = hub::read_file(path_variable({"HF_TOKEN_PATH"}, home / "token")).value_or("");
  if (token.starts_with("\xef\xbb\xbf")) token.erase(0, 3);  // The byte order mark of a Windows editor.
  std::erase_if(token, hub::is_control);
  return std::string(hub::trim(token));
}

}  // namespace

HubSettings HubSettings::from_environment() {
  HubSettings settings;
  const fs::path user_cache = path_variable({"XDG_CACHE_HOME"}, hub::expand_home("~/.cache"));
  const fs::path home = path_variable({"HF_HOME"}, user_cache / "huggingface");
  settings.cache = fs::absolute(path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"));
  settings.token = find_token(home);
  settings.offline = flag({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});

  if (std::string endpoint = variable({"HF_ENDPOINT"}); !endpoint.empty()) {
    while (endpoint.ends_with('/')) endpoint.pop_back();
    settings.endpoint = hub::contains(endpoint, "://") ? endpoint : "https://" + endpoint;
  }

  settings.ca_folder = variable({"SSL_CERT_DIR"});
  const std::string bundle = variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"});
  std::error_code ignored;
  (fs::is_directory(bundle, ignored) ? settings.ca_folder : settings.ca_file) = bundle;
  if (variable({"http_proxy"}).empty()) settings.http_proxy = variable({"HTTP_PROXY"});

  const std::string timeout = variable({"HF_HUB_DOWNLOAD_TIMEOUT"});
  int seconds = 0;
  std::from_chars(timeout.data(), timeout.data() + timeout.size(), seconds);
  if (seconds > 0) settings.stall_timeout = std::chrono::seconds(seconds);
  return settings;
}

}  // namespace fuseline
