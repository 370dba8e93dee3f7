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

Status still_loading() { return {Code::kUnavailable, "the models are still loading; try again shortly"}; }

}  // namespace

Gateway::Gateway(GatewayOptions options, Engine& engine, Metrics& metrics)
    : options_(std::move(options)), engine_(engine), metrics_(metrics) {}

std::span<const ModelInfo* const> Gateway::models() const {
  if (!loaded_) return {};
  return models_;
}

const ModelInfo* Gateway::find_model(std::string_view name) const {
  if (name.empty()) return nullptr;
  const auto all = models();
  for (const auto field : {&ModelInfo::name, &ModelInfo::id}) {
    const auto found = std::ranges::find(all, name, field);
    if (found != all.end()) return *found;
  }
  return nullptr;
}

std::string Gateway::model_names() const {
  std::string names;
  for (const ModelInfo* model : models()) names.append(names.empty() ? "" : ", ").append(model->name);
  return names;
}

int64_t Gateway::largest_queue() const {
  int64_t most = 0;
  for (const ModelInfo* model : models()) most = std::max(most, model->max_queued_inputs);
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
  std::unique_lock lock(loading_, std::defer_lock);
  if (!loaded_) lock.lock();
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

void Gateway::begin_serving() {
  const std::scoped_lock lock(loading_);
  models_ = engine_.models();
  metrics_.set_models(models_);
  engine_.start();
  loaded_ = true;
  enter(Phase::kReady);
}

void Gateway::enter(Phase phase) {
  Phase current = phase_;
  while (current < phase && !phase_.compare_exchange_weak(current, phase)) {
  }
}

Status Gateway::liveness() const { return phase_ == Phase::kFailed ? readiness() : Status(); }

Status Gateway::readiness() const {
  const Phase phase = phase_;
  if (phase == Phase::kReady) return {};
  if (phase == Phase::kLoading) return still_loading();
  return {Code::kUnavailable, phase == Phase::kFailed ? "a device has failed" : "the server is stopping"};
}

void Gateway::require_models() const {
  if (!loaded_) throw Error(Code::kUnavailable, still_loading().message);
}

Gateway::OpenCall Gateway::open_call() {
  // Counted first, so that a drain which has seen no open call has been seen by this one.
  ++open_calls_;
  OpenCall call(&open_calls_);
  return phase_ >= Phase::kDraining ? nullptr : std::move(call);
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
