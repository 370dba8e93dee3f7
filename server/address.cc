#include "server/address.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <functional>
#include <memory>
#include <optional>
#include <system_error>

#include "base/status.h"

namespace fuseline {
namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

AddressList look_up(const std::string& host, int port, int flags) {
  const addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list) != 0) list = nullptr;
  return {list, freeaddrinfo};
}

// Strict, unlike getaddrinfo, which reads "0" and "10.1" as addresses. Returns the usual spelling.
std::optional<std::string> literal(int family, const std::string& host) {
  in6_addr bytes{};
  std::array<char, INET6_ADDRSTRLEN> spelt{};
  if (inet_pton(family, host.c_str(), &bytes) != 1) return std::nullopt;
  return inet_ntop(family, &bytes, spelt.data(), spelt.size());
}

bool is_host_name(const std::string& host) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_';
  };
  const auto letter = [](unsigned char c) { return std::isalpha(c) != 0; };
  return std::ranges::all_of(host, allowed) && std::ranges::any_of(host, letter) &&
         !look_up(host, 0, AI_NUMERICHOST);
}

}  // namespace

std::string ListenAddress::to_string() const {
  return ip.find(':') == std::string::npos ? text("{}:{}", ip, port) : text("[{}]:{}", ip, port);
}

ListenAddress ListenAddress::for_local_client() const {
  if (ip == "0.0.0.0") return {"127.0.0.1", port};
  if (ip == "::") return {"::1", port};
  return *this;
}

bool ListenAddress::is_loopback() const {
  return ip == "::1" || ip.starts_with("127.") || ip.starts_with("::ffff:127.");
}

uint64_t caller_named(std::string_view value) {
  return std::hash<std::string_view>()(value.substr(value.find_last_of(", ") + 1));
}

std::string resolve_host(std::string_view host) {
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  const std::string name(host);
  if (const auto ip = literal(AF_INET, name)) return *ip;
  if (const auto ip = literal(AF_INET6, bracketed ? name.substr(1, name.size() - 2) : name)) return *ip;
  constexpr std::string_view kAdvice = "try 127.0.0.1 for this machine alone, or 0.0.0.0 for all interfaces";
  if (!is_host_name(name)) {
    fail(Code::kInvalidArgument,
         "--host must be an IP address or a host name, with no port, but is \"{}\"; {}", host, kAdvice);
  }

  const AddressList list = look_up(name, 0, 0);
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
      std::array<char, NI_MAXHOST> ip{};
      if (entry->ai_family != family || getnameinfo(entry->ai_addr, entry->ai_addrlen, ip.data(), ip.size(),
                                                    nullptr, 0, NI_NUMERICHOST) != 0) {
        continue;
      }
      // Filtering resolvers answer with the wildcard for a name that they block.
      const std::string_view found = ip.data();
      if (found != "0.0.0.0" && found != "::") return std::string(found);
    }
  }
  fail(Code::kInvalidArgument, "--host is \"{}\", which has no address; {}", host, kAdvice);
}

void check_can_listen(const ListenAddress& address, std::string_view port_flag) {
  const AddressList list = look_up(address.ip, address.port, AI_NUMERICHOST);
  if (!list) fail(Code::kInvalidArgument, "{} is not an address", address.to_string());

  const int probe = socket(list->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  // As the real listeners do, so that the closed connections of a server just stopped are no obstacle.
  const int on = 1;
  const bool bound = probe >= 0 && setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
                     bind(probe, list->ai_addr, list->ai_addrlen) == 0;
  const int error = errno;
  if (probe >= 0) close(probe);
  if (bound) return;

  std::string advice = "set --host to one of this machine's addresses";
  if (error == EADDRINUSE) advice = text("stop the program that has it, or choose another {}", port_flag);
  if (error == EACCES) advice = text("choose a {} of 1024 or above", port_flag);
  fail(Code::kUnavailable, "cannot listen on {}: {}; {}", address.to_string(),
       std::generic_category().message(error), advice);
}

}  // namespace fuseline
