#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace fuseline {

// Where models come from and where they are kept. libcurl reads the proxy variables itself.
struct HubSettings {
  std::filesystem::path cache;                      // Holds the "models--owner--name" folders.
  std::filesystem::path fallback_cache;             // Takes the downloads if `cache` cannot. Empty for none.
  std::string endpoint = "https://huggingface.co";  // No trailing slash.
  std::string token;                                // Sent only to the endpoint's own host.
  bool offline = false;
  std::string ca_file;                         // Empty for the system's.
  std::string ca_folder;                       // Empty for the system's.
  std::string http_proxy;                      // HTTP_PROXY, which libcurl reads only in lower case.
  std::chrono::seconds stall_timeout{30};      // A connection silent for this long has failed.
  std::chrono::milliseconds retry_delay{500};  // Doubles with each try that brings nothing.

  // Reads the variables that huggingface_hub reads (docs/downloads.md), and the token file.
  static HubSettings from_environment();
};

}  // namespace fuseline
