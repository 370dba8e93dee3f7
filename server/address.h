// Where the server listens, and who calls it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fuseline {

struct ListenAddress {
  std::string ip;  // Numeric, without brackets.
  int port = 0;    // 0 lets the system choose.

  // "127.0.0.1:8001" or "[::1]:8001".
  std::string to_string() const;
  // What a client on this machine should call: loopback in place of "all interfaces".
  ListenAddress for_local_client() const;
  bool is_loopback() const;
};

// The caller that a value of --caller-header stands for. Of a list such as X-Forwarded-For only the last
// entry counts: the nearest proxy wrote it, and a client may have made up the rest.
uint64_t caller_named(std::string_view value);

// `--host` as one numeric address. It is an IPv4 address, an IPv6 address with or without brackets, or a host
// name, of whose addresses IPv4 is preferred. Only "0.0.0.0" and "::" mean all interfaces: whatever else a
// resolver would take for them ("", "0", "*") throws kInvalidArgument, as does any other nonsense.
std::string resolve_host(std::string_view host);

// Throws kUnavailable, with the system's reason and `port_flag`, if the address cannot be listened on now.
void check_can_listen(const ListenAddress& address, std::string_view port_flag);

}  // namespace fuseline
