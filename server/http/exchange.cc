#include "server/http/exchange.h"

#include "server/http/errors.h"

namespace fuseline {

HttpResponse refuse(const Gateway& gateway, const Route& route) {
  if (route.method) gateway.record(route.protocol, *route.method, {.status = current_status()}, 0);
  return current_error_response(route.protocol);
}

Exchange::Exchange(Gateway& gateway, const HttpOptions& options, const Route& route, std::string rest,
                   CallerId caller)
    : gateway_(gateway), options_(options), route_(route), rest_(std::move(rest)), caller_(caller) {}

Json Exchange::body() {
  // The bytes go, so that a waiting call does not hold its inputs twice.
  if (!document_) document_.emplace(std::exchange(bytes_, {}), options_.max_json_depth);
  const Json root = document_->root();
  if (!root.is_object()) root.reject("a JSON object");
  return root;
}

void Exchange::start(std::string body, std::function<void()> ended, std::function<void()> has_event) {
  has_event_ = std::move(has_event);
  bytes_ = std::move(body);
  ended_ = std::move(ended);
  try {
    route_.handle(*this);
  } catch (...) {
    calls_.clear();
    writers_.clear();
    response_ = refuse(gateway_, route_);
  }
  unended_ = calls_.size() + 1;
  for (EngineCall& call : calls_) call.handle = call.start();
  count_down();
}

void Exchange::count_down() {
  // Taken out first, since the exchange may be gone before `ended` returns.
  if (--unended_ == 0) std::exchange(ended_, nullptr)();
}

// A document is one line and its line feed, and an empty line ends an event.
std::string Exchange::take_event() {
  write_event_();
  const std::string document = out_.take();
  gave_event_ |= !document.empty();
  return document.empty() ? "" : text("data: {}\n", document);
}

void Exchange::cancel() {
  for (const EngineCall& call : calls_) call.handle.cancel();
}

int64_t Exchange::held_bytes() const {
  int64_t bytes = 0;
  for (const EngineCall& call : calls_) bytes += call.handle.held_bytes();
  return bytes;
}

void Exchange::write_replies() {
  for (const EngineCall& call : calls_) {
    if (const Status& status = call.reply->status; !status.ok()) throw Error(status.code, status.message);
  }
  for (const auto& write : writers_) write();
  if (response_.body.empty()) response_.body = out_.take();
}

HttpResponse Exchange::finish() {
  try {
    write_replies();
  } catch (...) {
    response_ = current_error_response(route_.protocol);
    for (const EngineCall& call : calls_) {
      if (call.reply->status.ok()) call.reply->status = current_status();
    }
  }
  for (const EngineCall& call : calls_)
    gateway_.record(route_.protocol, call.method, *call.reply, call.inputs);
  if (const bool ok = response_.status == 200; write_event_ && (ok || gave_event_)) {
    response_.content_type = kEventStream;
    response_.body = text("{}data: {}\n", ok ? "" : "event: error\n", response_.body);
  }
  return std::move(response_);
}

}  // namespace fuseline
