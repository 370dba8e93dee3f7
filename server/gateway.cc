#include "server/gateway.h"

#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <thread>
#include <utility>

#include "base/ascii.h"
#include "server/log.h"

namespace fuseline {
namespace {

// Digests are compared, so that not even the key's length shows.
bool same_secret(std::string_view left, std::string_view right) {
  const auto digest = [](std::string_view secret) {
    std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes{};
    if (SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), bytes.data()) ==
        nullptr) {
      fail(Code::kInternal, "OpenSSL has no SHA-256 to check the key with");
    }
    return bytes;
  };
  return CRYPTO_memcmp(digest(left).data(), digest(right).data(), SHA256_DIGEST_LENGTH) == 0;
}

}  // namespace

Gateway::Gateway(GatewayOptions options, Engine& engine, Metrics& metrics)
    : options_(std::move(options)), engine_(engine), metrics_(metrics), models_(engine.models()) {}

const ModelInfo* Gateway::find_model(std::string_view name) const {
  if (name.empty()) return nullptr;
  for (const auto field : {&ModelInfo::name, &ModelInfo::id}) {
    const auto found = std::ranges::find(models_, name, field);
    if (found != models_.end()) return *found;
  }
  return nullptr;
}

std::string Gateway::model_names() const {
  std::string names;
  for (const ModelInfo* model : models_) names.append(names.empty() ? "" : ", ").append(model->name);
  return names;
}

int64_t Gateway::largest_queue() const {
  int64_t most = 0;
  for (const ModelInfo* model : models_) most = std::max(most, model->max_queued_inputs);
  return most;
}

Status Gateway::check_key(std::string_view authorization) const try {
  if (options_.api_key.empty()) return {};
  constexpr std::string_view kScheme = "bearer ";
  if (ascii_lower(authorization.substr(0, kScheme.size())) != kScheme) {
    return {Code::kPermissionDenied, "this server needs a key; send the header 'authorization: Bearer KEY'"};
  }
  authorization.remove_prefix(
      std::min(authorization.find_first_not_of(' ', kScheme.size()), authorization.size()));
  if (same_secret(authorization, options_.api_key)) return {};
  return {Code::kPermissionDenied, "the key is not the one that this server was given as --api-key"};
} catch (...) {
  return current_status();
}

void Gateway::record(Protocol protocol, Method method, const Reply& reply, size_t inputs) const {
  metrics_.record_call(method, reply, protocol);
  if (reply.status.code != Code::kResourceExhausted) vacancies_.announce(reply.model);
  // Other failures' messages may quote the caller, and are not logged.
  const bool ours = reply.status.code == Code::kInternal;
  const LogLevel level = ours ? LogLevel::kError : LogLevel::kDebug;
  if (!log_enabled(level)) return;
  write_log(level, text("{} of {} inputs on {}: {} after {:.3f} ms, by {}{}", method_name(method), inputs,
                        reply.model != nullptr ? reply.model->name : "no model", code_name(reply.status.code),
                        to_seconds(reply.timings.total) * 1e3, protocol_name(protocol),
                        ours ? ": " + reply.status.message : ""));
}

Gateway::OpenCall Gateway::open_call() {
  // Counted first, so that a drain which has seen no open call has been seen by this one.
  ++open_calls_;
  OpenCall call(&open_calls_);
  return draining_ ? nullptr : std::move(call);
}

int64_t Gateway::wait_for_calls(TimePoint deadline) const {
  // Polled, so that ending a call takes no lock.
  while (open_calls_ > 0) {
    if (Clock::real().now() >= deadline) return open_calls_;
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return 0;
}

}  // namespace fuseline
