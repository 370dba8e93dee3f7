// `fuseline health`: GET /readyz, for an image that holds no other client.
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <memory>
#include <system_error>

#include "cli/commands.h"
#include "cli/resolve.h"

namespace fuseline {
namespace {

constexpr timeval kPatience{.tv_sec = 5};

// A container's health check gets the server's variables, but not its flags. Those are the first process's,
// perhaps behind an init's own.
std::optional<CommandLine> containers_server(const ProgramSyntax& syntax) {
  std::ifstream file("/proc/1/cmdline");
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');) {
    if (!words.empty() || word == "fuseline" || word.ends_with("/fuseline")) words.push_back(word);
  }
  if (words.empty()) return std::nullopt;
  std::vector<const char*> argv(words.size());
  std::ranges::transform(words, argv.begin(), [](const std::string& word) { return word.c_str(); });
  const auto parsed = parse_command_line(static_cast<int>(argv.size()), argv.data(), syntax);
  const auto* line = std::get_if<CommandLine>(&parsed);
  if (line == nullptr || (line->command != "serve" && line->command != "tei")) return std::nullopt;
  return *line;
}

// The metrics port if there is one. Under TLS the HTTP port too answers a plain probe.
ListenAddress probe_address(const CommandLine& own, const ProgramSyntax& syntax) {
  CommandLine line = containers_server(syntax).value_or(
      CommandLine{.command = environment("MODEL_ID").empty() ? "serve" : "tei"});
  if (own.flags.contains("http-port")) line.flags["metrics-port"] = "none";
  for (const auto& [name, value] : own.flags) line.flags[name] = value;
  Settings settings;
  resolve_without_models(line, settings);
  const int port =
      settings.metrics_port.value_or(0) != 0 ? settings.metrics_port.value_or(0) : settings.http.address.port;
  if (port == 0) fail(Code::kInvalidArgument, "the server chose its own ports; name one with --metrics-port");
  return ListenAddress{resolve_host(settings.host), port}.for_local_client();
}

// The whole response, head and body.
std::string ask_readiness(const ListenAddress& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(address.ip.c_str(), std::to_string(address.port).c_str(), &hints, &found) != 0)
    fail(Code::kInvalidArgument, "{} is not an address", address.to_string());
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> target(found, freeaddrinfo);

  const int peer = socket(target->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const std::string request = text("GET /readyz HTTP/1.0\r\nHost: {}\r\n\r\n", address.to_string());
  std::array<char, 1024> response{};
  const bool asked = peer >= 0 &&
                     setsockopt(peer, SOL_SOCKET, SO_SNDTIMEO, &kPatience, sizeof(kPatience)) == 0 &&
                     setsockopt(peer, SOL_SOCKET, SO_RCVTIMEO, &kPatience, sizeof(kPatience)) == 0 &&
                     connect(peer, target->ai_addr, target->ai_addrlen) == 0 &&
                     send(peer, request.data(), request.size(), MSG_NOSIGNAL) == std::ssize(request);
  const ssize_t count = asked ? recv(peer, response.data(), response.size(), MSG_WAITALL) : -1;
  const int error = errno == EAGAIN || errno == EINPROGRESS ? ETIMEDOUT : errno;
  if (peer >= 0) close(peer);
  if (count < 0) {
    fail(Code::kUnavailable, "no server answers on {}: {}", address.to_string(),
         std::generic_category().message(error));
  }
  return {response.data(), static_cast<size_t>(count)};
}

void require_ready(const ListenAddress& address) {
  const std::string response = ask_readiness(address);
  const size_t body = response.find("\r\n\r\n");
  if (!response.starts_with("HTTP/1.") || body == std::string::npos) {
    fail(Code::kUnavailable, "{} does not answer plain HTTP; name the server's --http-port or --metrics-port",
         address.to_string());
  }
  if (response.find(" 200 ") != response.find(' '))
    fail(Code::kUnavailable, "{} is not ready: {}", address.to_string(), response.substr(body + 4));
}

}  // namespace

// Every failure is 1, since Docker reserves 2.
int health(const CommandLine& line, const ProgramSyntax& syntax) try {
  require_ready(probe_address(line, syntax));
  std::puts("ready");
  return 0;
} catch (...) {
  std::puts(current_status().message.c_str());
  return 1;
}

}  // namespace fuseline
