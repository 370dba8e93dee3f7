#include "bench/serve_client.h"

#include <algorithm>
#include <chrono>
#include <future>

#include "base/ascii.h"
#include "hub/files.h"
#include "server/escape.h"

namespace fuseline::driver {
namespace {

std::string read_pem(std::string_view flag, const std::filesystem::path& path) {
  if (path.empty()) return "";
  std::string pem = without_byte_order_mark(hub::read_file(path).value_or(""));
  if (pem.find("-----BEGIN") == std::string::npos) {
    fail(Code::kInvalidArgument, "{} {} is not a PEM file that this user can read", flag, path.string());
  }
  return pem;
}

void read_tls_files(const ServeBenchOptions& options, Target& target) {
  if (target.http) {
    fail(Code::kInvalidArgument,
         "the load generator has TLS for gRPC alone; choose another --protocol or --target");
  }
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    fail(Code::kInvalidArgument, "--tls-cert and --tls-key go together; they may name one file");
  }
  target.authorities = read_pem("--tls-ca", options.tls_ca);
  target.certificate = read_pem("--tls-cert", options.tls_cert);
  target.private_key = read_pem("--tls-key", options.tls_key);
}

}  // namespace

Target parse_target(const ServeBenchOptions& options) {
  const bool openai = options.protocol == BenchProtocol::kOpenai;
  Target target{.http = openai || options.protocol == BenchProtocol::kTeiHttp, .api_key = options.api_key};
  if (options.protocol == BenchProtocol::kTeiGrpc) {
    if (!std::ranges::all_of(options.model, [](char c) { return c >= ' ' && c <= '~'; })) {
      fail(Code::kInvalidArgument, "--model must be ASCII for tei-grpc, which sends it as metadata");
    }
    target.model = options.model;
  }

  const std::string usual = target.http ? "127.0.0.1:8000" : "127.0.0.1:8001";
  std::string_view rest = options.target.empty() ? usual : options.target;
  target.tls = ascii_lower(rest).starts_with("https://");
  const bool url = target.tls || ascii_lower(rest).starts_with("http://");
  if (url) rest.remove_prefix(rest.find("://") + 3);
  const std::string_view authority = rest.substr(0, rest.find('/'));
  const size_t colon = authority.ends_with(']') ? std::string_view::npos : authority.rfind(':');
  target.host = authority.substr(0, colon);
  if (url) target.port = target.tls ? "443" : "80";
  if (colon != std::string_view::npos) target.port = authority.substr(colon + 1);

  rest.remove_prefix(authority.size());
  while (rest.ends_with('/')) rest.remove_suffix(1);
  if (openai && rest.ends_with("/v1")) rest.remove_suffix(3);  // As OpenAI's clients have their base URL.
  target.prefix = rest;

  const bool is_port = !target.port.empty() && target.port.size() <= 5 &&
                       target.port.find_first_not_of("0123456789") == std::string::npos &&
                       std::stoi(target.port) <= 65535;
  if (target.host.empty() || !is_port || (!target.http && !rest.empty())) {
    fail(Code::kInvalidArgument, "--target must be HOST:PORT or {}, but is \"{}\"",
         target.http ? "http://HOST:PORT/PREFIX" : "https://HOST:PORT", options.target);
  }
  target.tls = target.tls || !options.tls_ca.empty();
  if (target.tls) read_tls_files(options, target);
  return target;
}

std::vector<std::string> Client::call(const Payload& payload) {
  std::vector<std::string> replies;
  const auto done = std::make_shared<std::promise<Status>>();
  std::future<Status> ended = done->get_future();
  start(payload, &replies, [done](const Status& status) { done->set_value(status); });
  const std::chrono::seconds patience(payload.inputs > 0 ? 600 : 20);
  const bool late = ended.wait_for(patience) == std::future_status::timeout;
  if (late) cancel_all();

  const Status status = ended.get();
  if (status.ok() && !replies.empty()) return replies;
  fail(Code::kInvalidArgument, "{} failed a call of {}: {}", target_.address(), payload.method,
       late || status.ok() ? "no reply came" : abridged(status.message, 1000));
}

void Client::fail_to_connect(std::string_view reason) const {
  fail(Code::kUnavailable, "no server answers at {} ({}); start one, or give its --target and --protocol",
       target_.address(), reason);
}

}  // namespace fuseline::driver
