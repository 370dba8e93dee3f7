#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/info.h"
#include "server/address.h"
#include "server/tls.h"

namespace fuseline {

struct ExampleTarget {
  ListenAddress address;  // Of the HTTP port.
  bool needs_key = false;
  bool behind_proxy = false;  // Which curl would use even for this machine.
  TlsFiles tls;               // The server's.
};

// curl commands that call `models`: one for each task that is some model's main one, on a text model if there
// is one. They take a key from the shell's FUSELINE_API_KEY, so that none is printed, and for mutual
// TLS the files that its CLIENT_CERT and CLIENT_KEY name.
std::vector<std::string> example_calls(std::span<const ModelInfo* const> models, const ExampleTarget& target);

}  // namespace fuseline
