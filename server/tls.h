// The server's certificate and key, and the authorities whose clients it lets in.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "base/clock.h"

struct ssl_ctx_st;  // OpenSSL's SSL_CTX.

namespace fuseline {

// PEM files. All empty for no TLS.
struct TlsFiles {
  std::filesystem::path cert;       // --tls-cert: the server's certificate, then any intermediate ones.
  std::filesystem::path key;        // --tls-key
  std::filesystem::path client_ca;  // --tls-client-ca; optional. With it, clients must show a certificate.

  bool any() const { return !cert.empty() || !key.empty() || !client_ca.empty(); }
};

// What the files held at one time, checked.
struct TlsIdentity {
  // As OpenSSL writes PEM, however the files were saved.
  std::string chain;
  std::string key;
  std::string client_cas;               // Empty unless clients must show a certificate.
  std::shared_ptr<ssl_ctx_st> context;  // The same, for connections that gRPC does not take.
  std::string summary;                  // For the log: its names and its last day.
};

enum class ClientHello : uint8_t {
  kPartial,    // More bytes must come.
  kHttp2Only,  // By ALPN it asks for HTTP/2 and not for HTTP/1, as gRPC's clients do.
  kOther,      // Also whatever is no hello at all.
};

// `bytes` are the first of a connection.
ClientHello read_client_hello(const TlsIdentity& identity, std::string_view bytes);

// Follows the files, so that a renewed certificate needs no restart. Thread-safe.
class Tls {
 public:
  using Listener = std::function<void(const TlsIdentity&)>;

  // Throws kInvalidArgument, with the flag, the file and what to do about it.
  explicit Tls(TlsFiles files);

  // For a new connection. It looks at the files if it has not for a second. If they have changed to something
  // unusable, it says so in the log and keeps what it had.
  std::shared_ptr<const TlsIdentity> identity();
  // Calls `listener` now, and before `identity` returns each new one. It replaces any other, and may be null.
  void follow(Listener listener);

 private:
  // Returns whether they have changed.
  bool read_files();

  const TlsFiles files_;
  std::mutex mutex_;
  std::string contents_;  // Of the files that gave `identity_`.
  std::string fault_;     // Of the last look, so that the log has it once.
  TimePoint next_look_;
  std::shared_ptr<const TlsIdentity> identity_;
  Listener listener_;
};

}  // namespace fuseline
