#include "server/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <system_error>
#include <utility>
#include <vector>

#include "base/status.h"
#include "server/escape.h"
#include "server/log.h"

namespace fuseline {
namespace {

template <auto Free>
struct Freer {
  void operator()(auto* object) const { static_cast<void>(Free(object)); }
};
using Bio = std::unique_ptr<BIO, Freer<BIO_free>>;
using Certificate = std::unique_ptr<X509, Freer<X509_free>>;
using PrivateKey = std::unique_ptr<EVP_PKEY, Freer<EVP_PKEY_free>>;

// Lists of protocols for ALPN, each after its length.
constexpr std::string_view kHttp1 = "\x08http/1.1\x08http/1.0";
constexpr std::string_view kHttp2 = "\x02h2";

std::string openssl_reason() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "no reason given";
}

// What `print` writes to the BIO that it is given.
std::string printed(const auto& print) {
  const Bio bio(BIO_new(BIO_s_mem()));
  if (!bio) throw std::bad_alloc();
  print(bio.get());
  char* bytes = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(bio.get(), &bytes));
  return {bytes, size};
}

std::string date_of(const ASN1_TIME* time) {
  return printed([&](BIO* out) { ASN1_TIME_print_ex(out, time, ASN1_DTFLGS_ISO8601); });
}

std::string subject_of(const X509* certificate) {
  return printed(
      [&](BIO* out) { X509_NAME_print_ex(out, X509_get_subject_name(certificate), 0, XN_FLAG_RFC2253); });
}

// "DNS:example.com, IP Address:10.0.0.1": those that clients compare with the address they called.
std::string names_of(const X509* certificate) {
  const int index = X509_get_ext_by_NID(certificate, NID_subject_alt_name, -1);
  if (index < 0) return subject_of(certificate) + " with no subjectAltName, which most clients need";
  return printed([&](BIO* out) { X509V3_EXT_print(out, X509_get_ext(certificate, index), 0, 0); });
}

// Empty if it is valid now.
std::string date_fault(const X509* certificate) {
  if (const ASN1_TIME* last = X509_get0_notAfter(certificate); X509_cmp_current_time(last) <= 0) {
    return text("has a certificate ({}) that expired at {}; renew it", subject_of(certificate),
                date_of(last));
  }
  if (const ASN1_TIME* first = X509_get0_notBefore(certificate); X509_cmp_current_time(first) >= 0) {
    return text("has a certificate ({}) that is not valid until {}; check this machine's clock",
                subject_of(certificate), date_of(first));
  }
  return "";
}

class PemFile {
 public:
  // An empty path gives an empty file.
  PemFile(std::string_view flag, const std::filesystem::path& path)
      : name_(text("{} {}", flag, path.string())) {
    if (path.empty()) return;
    const std::unique_ptr<std::FILE, Freer<std::fclose>> file(std::fopen(path.c_str(), "rbe"));
    std::array<char, 4096> block{};
    while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0) {
      bytes_.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
      if (constexpr size_t kMostBytes = 16 << 20; bytes_.size() > kMostBytes)
        reject("is too large to be PEM");
    }
    if (!file || std::ferror(file.get()) != 0)
      reject("cannot be read: " + std::generic_category().message(errno));
    bytes_ = without_byte_order_mark(bytes_);
  }

  const std::string& name() const { return name_; }
  const std::string& bytes() const { return bytes_; }

  [[noreturn]] void reject(std::string_view fault) const {
    fail(Code::kInvalidArgument, "{} {}", name_, fault);
  }

  std::vector<Certificate> certificates() const {
    const Bio in = open();
    std::vector<Certificate> found;
    while (Certificate one{PEM_read_bio_X509_AUX(in.get(), nullptr, no_password, nullptr)})
      found.push_back(std::move(one));
    if (ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
      reject(text("is damaged in certificate {} ({}); copy it again", found.size() + 1, openssl_reason()));
    }
    ERR_clear_error();
    if (found.empty() && holds("PRIVATE KEY-----"))
      reject("has a key but no certificate; a key goes in --tls-key");
    if (found.empty())
      reject("has no certificate in PEM; convert DER with: openssl x509 -inform DER -in FILE");
    return found;
  }

  PrivateKey key() const {
    if (holds("BEGIN ENCRYPTED PRIVATE KEY") || holds("Proc-Type: 4,ENCRYPTED")) {
      reject("is encrypted, and a server has nobody to ask; decrypt it with: openssl pkey -in FILE -out NEW");
    }
    PrivateKey key(PEM_read_bio_PrivateKey(open().get(), nullptr, no_password, nullptr));
    if (key) return key;
    if (holds("PRIVATE KEY-----"))
      reject(text("has a key that cannot be read ({}); copy it again", openssl_reason()));
    if (holds("CERTIFICATE-----")) reject("has a certificate but no key; a certificate goes in --tls-cert");
    reject("has no private key in PEM; convert DER with: openssl pkey -inform DER -in FILE");
  }

 private:
  // Without it, OpenSSL would ask the terminal.
  static int no_password(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*user*/) { return -1; }

  bool holds(std::string_view words) const { return bytes_.find(words) != std::string::npos; }

  Bio open() const {
    ERR_clear_error();
    return Bio(BIO_new_mem_buf(bytes_.data(), static_cast<int>(bytes_.size())));
  }

  std::string name_;
  std::string bytes_;
};

std::string pem_of(const std::vector<Certificate>& certificates) {
  return printed([&](BIO* out) {
    for (const Certificate& one : certificates) PEM_write_bio_X509(out, one.get());
  });
}

// Points `chosen` at the first of `ours` that the client has offered.
bool pick_protocol(std::string_view ours, const unsigned char* offered, size_t size,
                   const unsigned char** chosen, unsigned char* chosen_size) {
  return SSL_select_next_proto(const_cast<unsigned char**>(chosen), chosen_size,
                               reinterpret_cast<const unsigned char*>(ours.data()), ours.size(), offered,
                               size) == OPENSSL_NPN_NEGOTIATED;
}

// HTTP/2 is agreed to only so that a gRPC client can be told why it is refused.
int choose_protocol(SSL* /*ssl*/, const unsigned char** chosen, unsigned char* chosen_size,
                    const unsigned char* offered, unsigned size, void* /*user*/) {
  const auto picks = [&](std::string_view ours) {
    return pick_protocol(ours, offered, size, chosen, chosen_size);
  };
  return picks(kHttp1) || picks(kHttp2) ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_ALERT_FATAL;
}

// Ends the handshake, having learnt what `read_client_hello` wants of it.
int note_protocols(SSL* ssl, int* /*alert*/, void* /*user*/) {
  auto* hello = static_cast<ClientHello*>(SSL_get_app_data(ssl));
  if (hello == nullptr) return SSL_CLIENT_HELLO_SUCCESS;
  const unsigned char* list = nullptr;
  size_t size = 0;
  const auto offers = [&](std::string_view ours) {
    const unsigned char* chosen = nullptr;
    unsigned char chosen_size = 0;
    return pick_protocol(ours, list + 2, size - 2, &chosen, &chosen_size);  // After the list's own length.
  };
  const bool listed =
      SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_application_layer_protocol_negotiation, &list, &size) == 1;
  *hello =
      listed && size > 2 && offers(kHttp2) && !offers(kHttp1) ? ClientHello::kHttp2Only : ClientHello::kOther;
  return SSL_CLIENT_HELLO_RETRY;
}

std::shared_ptr<SSL_CTX> new_context() {
  std::shared_ptr<SSL_CTX> context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!context) fail(Code::kInternal, "OpenSSL cannot serve TLS: {}", openssl_reason());
  SSL_CTX* own = context.get();
  SSL_CTX_set_min_proto_version(own, TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(own, "ECDHE+AESGCM:ECDHE+CHACHA20");  // For TLS 1.2; all of 1.3's are as strong.
  // HTTP knows where its messages end, so a connection that is simply closed loses nothing unseen.
  SSL_CTX_set_options(own, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(own, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_RELEASE_BUFFERS);
  // Sessions are resumed from tickets alone. Without a name for them, mutual TLS fails a client that tries.
  SSL_CTX_set_session_cache_mode(own, SSL_SESS_CACHE_OFF);
  constexpr std::string_view kSessions = "fuseline";
  SSL_CTX_set_session_id_context(own, reinterpret_cast<const unsigned char*>(kSessions.data()),
                                 kSessions.size());
  SSL_CTX_set_alpn_select_cb(own, choose_protocol, nullptr);
  SSL_CTX_set_client_hello_cb(own, note_protocols, nullptr);
  return context;
}

void use_certificate(const PemFile& cert_file, const PemFile& key_file, TlsIdentity& identity) {
  const std::vector<Certificate> chain = cert_file.certificates();
  const PrivateKey key = key_file.key();
  const auto matches = [&](const Certificate& one) {
    return X509_check_private_key(one.get(), key.get()) == 1;
  };
  if (std::ranges::none_of(chain, matches)) {
    key_file.reject(text("is not the key of {}; give the two that were made together", cert_file.name()));
  }
  if (!matches(chain.front()))
    cert_file.reject("is out of order; put the server's certificate before its issuers'");
  X509* own = chain.front().get();
  if (const std::string fault = date_fault(own); !fault.empty()) cert_file.reject(fault);

  SSL_CTX* context = identity.context.get();
  ERR_clear_error();
  const auto add = [&](const Certificate& one) { return SSL_CTX_add1_chain_cert(context, one.get()) == 1; };
  if (SSL_CTX_use_certificate(context, own) != 1 || SSL_CTX_use_PrivateKey(context, key.get()) != 1 ||
      !std::all_of(chain.begin() + 1, chain.end(), add)) {
    cert_file.reject(
        text("cannot be used ({}); make one with a key of RSA 2048 or P-256, and SHA-256", openssl_reason()));
  }
  identity.chain = pem_of(chain);
  identity.key = printed(
      [&](BIO* out) { PEM_write_bio_PrivateKey(out, key.get(), nullptr, nullptr, 0, nullptr, nullptr); });
  identity.summary =
      text("a certificate for {}, valid until {}", names_of(own), date_of(X509_get0_notAfter(own)));
}

void require_client_certificates(const PemFile& file, TlsIdentity& identity) {
  const std::vector<Certificate> authorities = file.certificates();
  // A bundle may keep old authorities beside the new.
  if (std::ranges::none_of(authorities,
                           [](const Certificate& one) { return date_fault(one.get()).empty(); })) {
    file.reject(date_fault(authorities.front().get()));
  }
  SSL_CTX* context = identity.context.get();
  for (const Certificate& one : authorities) X509_STORE_add_cert(SSL_CTX_get_cert_store(context), one.get());
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  identity.client_cas = pem_of(authorities);
  identity.summary += "; clients need a certificate";
}

}  // namespace

ClientHello read_client_hello(const TlsIdentity& identity, std::string_view bytes) {
  const std::unique_ptr<SSL, Freer<SSL_free>> ssl(SSL_new(identity.context.get()));
  BIO* in = ssl ? BIO_new_mem_buf(bytes.data(), static_cast<int>(bytes.size())) : nullptr;
  if (in == nullptr) throw std::bad_alloc();
  BIO_set_mem_eof_return(in, -1);  // Its end means that more may come.
  SSL_set_bio(ssl.get(), in, BIO_new(BIO_s_null()));
  ClientHello hello = ClientHello::kOther;
  SSL_set_app_data(ssl.get(), &hello);
  ERR_clear_error();
  const bool partial = SSL_get_error(ssl.get(), SSL_accept(ssl.get())) == SSL_ERROR_WANT_READ;
  return partial ? ClientHello::kPartial : hello;
}

Tls::Tls(TlsFiles files) : files_(std::move(files)) {
  if (files_.cert.empty() || files_.key.empty()) {
    fail(Code::kInvalidArgument,
         "TLS needs both --tls-cert and --tls-key, but {} is missing; they may name one file",
         files_.cert.empty() ? "--tls-cert" : "--tls-key");
  }
  read_files();
}

bool Tls::read_files() {
  const PemFile cert("--tls-cert", files_.cert);
  const PemFile key("--tls-key", files_.key);
  const PemFile client_ca("--tls-client-ca", files_.client_ca);
  std::string contents = cert.bytes() + key.bytes() + client_ca.bytes();
  if (identity_ && contents == contents_) return false;

  auto identity = std::make_shared<TlsIdentity>(TlsIdentity{.context = new_context()});
  use_certificate(cert, key, *identity);
  if (!files_.client_ca.empty()) require_client_certificates(client_ca, *identity);
  identity_ = std::move(identity);
  contents_ = std::move(contents);
  return true;
}

std::shared_ptr<const TlsIdentity> Tls::identity() {
  const std::scoped_lock lock(mutex_);
  const TimePoint now = Clock::real().now();
  if (now < next_look_) return identity_;
  next_look_ = now + std::chrono::seconds(1);
  try {
    if (read_files()) {
      if (listener_) listener_(*identity_);
      write_log(LogLevel::kInfo, "TLS now uses " + identity_->summary);
    }
    fault_.clear();
  } catch (const Error& error) {
    if (std::exchange(fault_, error.what()) != error.what()) {
      write_log(LogLevel::kWarning, "TLS goes on with the files as they were, since " + fault_);
    }
  }
  return identity_;
}

void Tls::follow(Listener listener) {
  const std::scoped_lock lock(mutex_);
  listener_ = std::move(listener);
  if (listener_) listener_(*identity_);
}

}  // namespace fuseline
