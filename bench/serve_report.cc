// Runs each load that the options name, and reports it as a row of a table and of a JSON file.
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>

#include "base/status.h"
#include "bench/serve.h"
#include "bench/serve_load.h"
#include "bench/serve_workload.h"

namespace fuseline::driver {
namespace {

constexpr int kOpenCallsAClient = 32;
constexpr int kRateAClient = 5000;
constexpr int kMostDefaultClients = 64;

void check_choices(const ServeBenchOptions& options) {
  const auto refuse = [](bool both, std::string_view first, std::string_view second) {
    if (both) fail(Code::kInvalidArgument, "{} and {} do not go together; leave one out", first, second);
  };
  const bool images = !options.images.empty();
  refuse(!options.concurrency.empty() && !options.rate.empty(), "--concurrency", "--rate");
  refuse(images && !options.texts.empty(), "--images", "--texts");
  refuse(images && options.tokens > 0, "--images", "--tokens");
  refuse(options.protocol == BenchProtocol::kNative && !options.tokenizer.empty(),
         "--protocol native, whose server counts the tokens,", "--tokenizer");
  refuse(options.health && images, "--health", "--images");
  refuse(options.health && !options.texts.empty(), "--health", "--texts");
  refuse(options.health && options.tokens > 0, "--health", "--tokens");
  if (options.duration <= Duration{}) fail(Code::kInvalidArgument, "--duration must be more than 0");
}

std::vector<Load> loads_of(const ServeBenchOptions& options) {
  const auto clients = [&](int amount, int each) {
    const int suited = std::min((amount + each - 1) / each, kMostDefaultClients);
    return std::min(amount, options.connections > 0 ? options.connections : suited);
  };
  std::vector<Load> loads;
  loads.reserve(options.concurrency.size() + options.rate.size());
  for (const int open : options.concurrency) {
    loads.push_back({.concurrency = open, .clients = clients(open, kOpenCallsAClient)});
  }
  for (const int rate : options.rate) {
    loads.push_back({.rate = rate, .clients = clients(rate, kRateAClient)});
  }
  if (loads.empty()) loads.push_back({.concurrency = 1});
  for (Load& load : loads) {
    load.warm_up = options.warm_up;
    load.duration = options.duration;
  }
  return loads;
}

// By nearest rank. There must be a latency.
double percentile_ms(const LoadResult& result, int percent) {
  return to_seconds(result.latencies[(result.latencies.size() * percent + 99) / 100 - 1]) * 1e3;
}

double per_second(int64_t count, const Load& load) {
  return static_cast<double>(count) / to_seconds(load.duration);
}

void print_row(const Workload& workload, const Load& load, const LoadResult& result) {
  const auto latency = [&](int percent) {
    return result.latencies.empty() ? "-" : text("{:.3f}", percentile_ms(result, percent));
  };
  const std::string tokens = workload.counts_tokens ? text("{:.0f}", per_second(result.tokens, load)) : "-";
  std::cout << text("{:>16}{:12}{:11.1f}{:11.1f}{:>12}{:>10}{:>10}{:>10}{:9}{:8}\n",
                    load.rate > 0 ? text("{} a second", load.rate) : text("{} at once", load.concurrency),
                    result.connections, per_second(result.calls, load), per_second(result.inputs, load),
                    tokens, latency(50), latency(99), latency(100), result.refused, result.failed)
            << std::flush;
}

google::protobuf::Struct json_row(const Workload& workload, const Load& load, const LoadResult& result) {
  google::protobuf::Struct row;
  auto& fields = *row.mutable_fields();
  const auto set = [&](const char* name, auto value) {
    fields[name].set_number_value(static_cast<double>(value));
  };
  fields["method"].set_string_value(workload.payloads.front().method.substr(1));
  fields["model"].set_string_value(workload.model);
  set("concurrency", load.concurrency);
  set("rate", load.rate);
  set("connections", result.connections);
  set("seconds", to_seconds(load.duration));
  set("calls_per_second", per_second(result.calls, load));
  set("inputs_per_second", per_second(result.inputs, load));
  set("tokens_per_second", per_second(result.tokens, load));
  if (!workload.counts_tokens) fields["tokens_per_second"].set_null_value(google::protobuf::NULL_VALUE);
  set("refused", result.refused);
  set("failed", result.failed);
  for (const auto& [name, percent] : {std::pair("p50_ms", 50), {"p99_ms", 99}, {"max_ms", 100}}) {
    fields[name].set_null_value(google::protobuf::NULL_VALUE);
    if (!result.latencies.empty()) set(name, percentile_ms(result, percent));
  }
  return row;
}

void write_json(const std::filesystem::path& path, const google::protobuf::ListValue& rows) {
  if (path.empty()) return;
  std::string json;
  const bool made = google::protobuf::util::MessageToJsonString(rows, &json, {.add_whitespace = true}).ok();
  std::ofstream file(path);
  file << json;
  file.close();
  if (!made || !file) fail(Code::kInvalidArgument, "cannot write --json {}", path.string());
}

void run(const ServeBenchOptions& options) {
  check_choices(options);
  const Target target = parse_target(options);
  const std::unique_ptr<Client> server = connect(target);
  const Workload workload = make_workload(options, *server);
  // A call that can never succeed is an error, not a row of failures.
  const std::vector<std::string> replies = server->call(workload.payloads.front());
  if (workload.check) workload.check(replies.at(0));
  google::protobuf::ListValue rows;
  write_json(options.json, rows);

  std::cout << text("{} | {}\n{:>16}{:>12}{:>11}{:>11}{:>12}{:>10}{:>10}{:>10}{:>9}{:>8}\n", target.address(),
                    workload.description, "load", "connections", "calls/s", "inputs/s", "tokens/s", "p50 ms",
                    "p99 ms", "max ms", "refused", "failed")
            << std::flush;
  for (const Load& load : loads_of(options)) {
    const LoadResult result = run_load(target, workload, load);
    print_row(workload, load, result);
    *rows.add_values()->mutable_struct_value() = json_row(workload, load, result);
    write_json(options.json, rows);
    if (result.failed > 0) {
      fail(Code::kUnavailable, "{} calls failed, such as: {}", result.failed, result.first_failure);
    }
  }
}

}  // namespace
}  // namespace fuseline::driver

void fuseline::bench_serve(const ServeBenchOptions& options) { driver::run(options); }
