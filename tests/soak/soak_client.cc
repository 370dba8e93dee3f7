// For soak_test.py.
//
//   soak_client models FOLDER                 writes the models, and prints their folders
//   soak_client GRPC HTTP CALLS SEED          sends a mix of calls, and prints how many had each outcome
//
// The addresses are 127.0.0.1:PORT. It fails at the first call that ends as it should not.
#include <atomic>
#include <filesystem>
#include <iostream>
#include <random>
#include <thread>

#include "tests/soak/connections.h"

namespace fuseline::soak {
namespace {

constexpr int kCallers = 8;

struct Sample {
  fuzz::ExampleCall call;  // With a gRPC call's body as it is on the wire.
  bool valid = true;
  bool streams = false;
};

std::vector<Sample> samples() {
  std::vector<Sample> all;
  for (const bool valid : {true, false}) {
    for (const fuzz::ExampleCall& call : valid ? fuzz::valid_calls() : fuzz::invalid_calls()) {
      Sample& sample = all.emplace_back(call, valid);
      if (call.verb != "gRPC") continue;
      const google::protobuf::MethodDescriptor& method = fuzz::grpc_method(call.path);
      sample.call.body = fuzz::wire_message(method, call.body);
      sample.streams = method.client_streaming();
    }
  }
  return all;
}

using Tally = std::map<std::string, int64_t>;

class Caller {
 public:
  Caller(const std::string& grpc, const std::string& http, uint64_t seed)
      : dice_(seed), grpc_(grpc), http_(http) {}

  void call(const std::vector<Sample>& samples, Tally& tally) {
    const Sample& sample = samples[below(samples.size())];
    Plan plan{.messages = sample.streams ? 1 + static_cast<int>(below(4)) : 1};
    if (below(5) == 0) plan.leaving = static_cast<Leaving>(1 + below(3));
    // Around the usual time of a call, so that leaving races with the answer.
    plan.patience = usual_ * static_cast<int>(below(200)) / 100;
    if (below(1000) == 0) grpc_.reconnect();

    const TimePoint start = Clock::real().now();
    const bool is_grpc = sample.call.verb == "gRPC";
    const auto [outcome, detail] = is_grpc ? grpc_.call(sample.call, plan) : http_.call(sample.call, plan);
    if (plan.leaving == Leaving::kNever) usual_ += (Clock::real().now() - start - usual_) / 16;

    const bool expected = outcome == Outcome::kOverloaded ||
                          outcome == (sample.valid ? Outcome::kAnswered : Outcome::kRefused) ||
                          (outcome == Outcome::kAbandoned && plan.leaving != Leaving::kNever);
    if (!expected) {
      fail(Code::kInternal, "{} {}, which is {}, was {}: {}", sample.call.verb, sample.call.path,
           sample.valid ? "valid" : "invalid", outcome_name(outcome), detail);
    }
    ++tally[text("{} {}", !is_grpc ? "http" : sample.streams ? "stream" : "unary", outcome_name(outcome))];
  }

 private:
  uint64_t below(uint64_t count) { return dice_() % count; }

  std::mt19937_64 dice_;
  GrpcConnection grpc_;
  HttpConnection http_;
  Duration usual_ = std::chrono::milliseconds(1);
};

int send_calls(const std::string& grpc, const std::string& http, int64_t calls, uint64_t seed) {
  const std::vector<Sample> all = samples();
  std::atomic<int64_t> left = calls;
  std::vector<Tally> tallies(kCallers);
  std::vector<Status> ends(kCallers);
  const auto work = [&](int index) {
    try {
      Caller caller(grpc, http, seed * kCallers + index);
      while (left-- > 0) caller.call(all, tallies[index]);
    } catch (...) {
      ends[index] = current_status();
      left = 0;
    }
  };
  std::vector<std::jthread> threads(kCallers);
  for (int index = 0; index < kCallers; ++index) threads[index] = std::jthread(work, index);
  threads.clear();

  for (const Status& end : ends) {
    if (!end.ok()) throw Error(end.code, end.message);
  }
  for (const Tally& tally : tallies) {
    for (const auto& [outcome, count] : tally) std::cout << outcome << ' ' << count << '\n';
  }
  return 0;
}

int write_models(const std::filesystem::path& root) {
  for (const auto& [name, folder] : fuzz::example_models()) {
    std::filesystem::copy(folder.path(), root / name, std::filesystem::copy_options::recursive);
    std::cout << (root / name).string() << '\n';
  }
  return 0;
}

}  // namespace
}  // namespace fuseline::soak

int main(int argc, char** argv) try {
  namespace soak = fuseline::soak;
  if (argc == 3 && std::string_view(argv[1]) == "models") return soak::write_models(argv[2]);
  if (argc == 5) return soak::send_calls(argv[1], argv[2], std::stoll(argv[3]), std::stoull(argv[4]));
  std::cerr << "usage: soak_client models FOLDER, or soak_client GRPC HTTP CALLS SEED\n";
  return 2;
} catch (...) {
  std::cerr << fuseline::current_status().message << '\n';
  return 1;
}
