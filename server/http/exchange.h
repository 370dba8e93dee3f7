// One request, from its body to its response.
//
// A route's handler reads the body and says which calls to make, each with a function that writes its reply.
// The engine's threads only hand those replies over: parsing and writing stay on the connection's.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/gateway.h"
#include "server/http/json_reader.h"
#include "server/http/json_writer.h"
#include "server/http/message.h"

namespace fuseline {

class Exchange;

template <typename Options, typename ReplyType>
using EngineEntry = CallHandle (Engine::*)(Request, const Options&, Callback<ReplyType>);

struct Route {
  std::string_view verb;  // "GET", which stands for HEAD too, or "POST".
  std::string path;       // One that ends in '*' takes any rest.
  Protocol protocol = Protocol::kTeiHttp;
  std::optional<Method> method;  // What a refusal is counted as. Absent if it is not counted.
  std::function<void(Exchange&)> handle;
  bool needs_key = true;
};

class Exchange {
 public:
  // `rest` is what the route's '*' stood for.
  Exchange(Gateway& gateway, const HttpOptions& options, const Route& route, std::string rest,
           CallerId caller);

  // For the connection, in this order. `ended` runs once, on any thread and possibly at once; the exchange
  // must live until then. Before that, a response that streams runs `has_event` whenever `take_event` may
  // have more of it, and `finish` then gives the rest. Only `take_event` throws.
  void start(std::string body, std::function<void()> ended, std::function<void()> has_event);
  std::string take_event();
  void cancel();
  HttpResponse finish();

  // For the handler, and for the functions that it leaves. Whatever they throw becomes the response.
  Gateway& gateway() const { return gateway_; }
  const HttpOptions& options() const { return options_; }
  const std::string& rest() const { return rest_; }
  Json body();
  void forget_body() { document_.reset(); }  // For a handler that has copied what it needs.
  JsonWriter& out() { return out_; }         // The response's body, unless that is given directly.
  HttpResponse& response() { return response_; }

  // Makes the response a stream of server-sent events, of which the usual body is the last. After a `notify`,
  // `write` may put one in `out`. A failure is an event called "error", unless it comes first.
  void stream_from(std::function<void()> write) { write_event_ = std::move(write); }
  void notify() const { has_event_(); }

  // Keeps what a request has views of for as long as the exchange.
  template <typename Value>
  Value& keep(Value value) {
    auto owned = std::make_shared<Value>(std::move(value));
    kept_.push_back(owned);
    return *owned;
  }

  // Makes a call once the handler has returned. When all have succeeded, each `write(request, reply)` runs,
  // in the order of asking.
  template <typename Options, typename ReplyType, typename Write>
  void call(Method method, EngineEntry<Options, ReplyType> entry, Request request, const Options& options,
            Write write) {
    request.caller = caller_;
    const Request& kept = keep(std::move(request));
    ReplyType& reply = keep(ReplyType());
    const auto start = [this, entry, &kept, options, &reply] {
      return (gateway_.engine().*entry)(kept, options, [this, &reply](ReplyType&& result) {
        reply = std::move(result);
        count_down();
      });
    };
    inputs_ += kept.inputs.size();
    calls_.push_back({.method = method, .inputs = kept.inputs.size(), .reply = &reply, .start = start});
    then([&kept, &reply, write = std::move(write)] { write(kept, std::as_const(reply)); });
  }

  size_t inputs() const { return inputs_; }  // Of the calls so far.

  int64_t held_bytes() const;  // Of the calls that have started; see `CallHandle::held_bytes`.

  // Runs `write` in its turn among those.
  void then(std::function<void()> write) { writers_.push_back(std::move(write)); }

 private:
  struct EngineCall {
    Method method;
    size_t inputs;
    Reply* reply;
    std::function<CallHandle()> start;
    CallHandle handle;
  };

  void count_down();
  void write_replies();

  Gateway& gateway_;
  const HttpOptions& options_;
  const Route& route_;
  std::string rest_;
  CallerId caller_;

  std::string bytes_;  // Until they are parsed.
  std::optional<JsonDocument> document_;
  std::vector<std::shared_ptr<void>> kept_;
  std::vector<EngineCall> calls_;
  size_t inputs_ = 0;
  std::vector<std::function<void()>> writers_;
  std::atomic<size_t> unended_ = 0;
  std::function<void()> ended_;
  std::function<void()> has_event_;
  std::function<void()> write_event_;
  bool gave_event_ = false;
  JsonWriter out_;
  HttpResponse response_;
};

// Counts the exception being handled as a refused call of `route`, and returns its response.
HttpResponse refuse(const Gateway& gateway, const Route& route);

}  // namespace fuseline
