// Every protocol's adapter, and the engine behind it, with no socket. An input is "VERB PATH\nBODY". The verb
// "wire" stands for gRPC with a message's bytes, and "gRPC" for one in Protobuf's JSON, where a change is
// more likely to leave a message.
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <future>
#include <nlohmann/json.hpp>

#include "fuseline/v1/inference.pb.h"
#include "server/escape.h"
#include "server/grpc/services.h"
#include "server/http/router.h"
#include "server/log.h"
#include "server/wire_checks.h"
#include "tests/fuzz/example_calls.h"
#include "tests/fuzz/target.h"

namespace fuseline::fuzz {
namespace {

// Lets one thread wait for another, which may still be inside `arrive` when the waiter has gone.
class Arrival {
 public:
  std::function<void()> arrive() const {
    return [promise = promise_] { promise->set_value(); };
  }
  void wait() const { promise_->get_future().wait(); }

 private:
  std::shared_ptr<std::promise<void>> promise_ = std::make_shared<std::promise<void>>();
};

class AwaitedExchange final : public rpc::Exchange {
 public:
  using Exchange::Exchange;

  void finish() {
    start();
    arrival_.wait();
    record();
  }

 private:
  void on_end() override { arrival_.arrive()(); }
  void on_piece() override {
    v1::GenerateResponse reply;
    if (const std::optional<rpc::Answer> piece = take_piece()) piece->parse_into(reply);
  }

  Arrival arrival_;
};

// No call here is cancelled, so one that has begun to stream must succeed.
void check_events(std::string_view events) {
  while (!events.empty()) {
    std::string_view event = take_until(events, "\n");
    require(take_until(event, " ") == "data:" && nlohmann::json::accept(event) &&
            take_until(events, "\n").empty());
  }
}

class Adapters {
 public:
  Adapters() {
    configure_log(LogLevel::kError, LogFormat::kText);
    for (const auto& [name, folder] : example_models())
      engine_.load(
          {.name = name, .folder = folder.path()},
          {.max_new_tokens = 8, .kv_cache_slots = 2, .max_vae_pixels = 1 << 10, .queue = {.max_inputs = 16}});
    gateway_.begin_serving();
    services_.insert(services_.end(), {rpc::native_service(), rpc::kserve_service()});
  }

  void run(std::string_view input) {
    const std::string_view verb = take_until(input, " ");
    const std::string_view path = take_until(input, "\n");
    const Status status = verb == "wire" ? call_grpc(grpc_method(path), input)
                          : verb == "gRPC"
                              ? call_grpc(grpc_method(path), wire_message(grpc_method(path), input))
                              : call_http(verb, path, input);
    for (const ModelInfo* model : engine_.models()) require(engine_.queued(*model).calls == 0);
    if (!status.ok()) throw Error(status.code, status.message);
  }

 private:
  Status call_http(std::string_view verb, std::string_view target, std::string_view body) {
    auto [exchange, response] = router_.decide({.verb = verb, .target = target}, 0);
    if (exchange) {
      const Arrival arrival;
      std::string events;
      exchange->start(std::string(body), arrival.arrive(), [&] { events += exchange->take_event(); });
      arrival.wait();
      response = exchange->finish();
      if (response->content_type == kEventStream) check_events(events + response->body);
    }
    if (response->content_type == "application/json" && !response->body.empty())
      require(nlohmann::json::accept(response->body));
    for (const auto& [name, value] : response->headers) require(printable(value) == value);
    if (response->status == 200) return {};
    const bool ours = response->status == 500 || response->body.ends_with(R"("code":"internal"}})");
    return {ours ? Code::kInternal : Code::kInvalidArgument, response->body};
  }

  Status call_grpc(const google::protobuf::MethodDescriptor& method, std::string_view message) {
    const auto service = std::ranges::find(services_, method.service(), &rpc::Service::descriptor);
    if (service == services_.end()) fail(Code::kNotFound, "gRPC itself serves that");
    const rpc::Route& route = *std::ranges::find(service->routes, method.name(), &rpc::Route::name);
    const auto& type =
        *google::protobuf::MessageFactory::generated_factory()->GetPrototype(method.input_type());
    const rpc::Endpoint endpoint{
        .gateway = gateway_, .service = *service, .route = route, .request_type = type};

    // The server measures only large messages.
    google::protobuf::io::ArrayInputStream pieces(message.data(), static_cast<int>(message.size()), 7);
    check_parsed_size(*method.input_type(), pieces, {.inputs = 2, .bytes = 1 << 16});

    const grpc::Slice slice(message.data(), message.size());
    grpc::ByteBuffer bytes(&slice, 1);
    AwaitedExchange exchange(endpoint, {}, bytes);
    exchange.finish();
    if (!exchange.status().ok()) {
      if (route.report_failure != nullptr) route.report_failure(exchange.request(), exchange.status());
    } else if (route.collect != nullptr) {
      const std::unique_ptr<rpc::Collector> collector = route.collect();
      collector->add(exchange);
      collector->conclude();
    } else {
      // Throws kInternal for a string that is not UTF-8, as a client would.
      const auto* reply =
          google::protobuf::MessageFactory::generated_factory()->GetPrototype(method.output_type());
      exchange.outcome().parse_into(*std::unique_ptr<rpc::Message>(reply->New()));
    }
    return exchange.status();
  }

  Metrics metrics_;
  Engine engine_{{.device = "reference", .threads = 1, .images = {.max_pixels = 1 << 14}}};
  Gateway gateway_{{}, engine_, metrics_};
  Router router_{{.openai_token_ids = true}, gateway_};
  std::vector<rpc::Service> services_ = rpc::tei_services();
};

}  // namespace

Target request_target() {
  Target target{
      .run = [adapters = std::make_shared<Adapters>()](std::string_view input) { adapters->run(input); }};
  for (const auto& [verb, path, body] : valid_calls()) {
    target.seeds.push_back(text("{} {}\n{}", verb, path, body));
    if (verb == "gRPC")
      target.seeds.push_back(text("wire {}\n{}", path, wire_message(grpc_method(path), body)));
  }
  return target;
}

}  // namespace fuseline::fuzz
