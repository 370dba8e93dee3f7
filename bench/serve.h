// `fuseline bench serve`: a load generator for a running server. This header does not need gRPC.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "base/clock.h"

namespace fuseline {

enum class BenchProtocol : uint8_t { kNative, kKserve, kTeiGrpc, kTeiHttp, kOpenai };

// Each has the flag of its name.
struct ServeBenchOptions {
  BenchProtocol protocol = BenchProtocol::kNative;
  std::string target;  // Empty for a Fuseline on this machine, at its default port.
  std::string api_key;
  // PEM files, for a gRPC target that begins with https://. `tls_ca` alone turns TLS on too.
  std::filesystem::path tls_ca;    // Empty for the system's authorities.
  std::filesystem::path tls_cert;  // With `tls_key`, the client's own; optional.
  std::filesystem::path tls_key;
  std::string model;      // May be empty where one model takes the inputs.
  std::string tokenizer;  // A hub id or a folder, to count tokens where the protocol is not our own.

  // What to send: at most one of these three. With none, a few sentences of our own.
  std::filesystem::path texts;   // A text a line.
  std::filesystem::path images;  // A folder.
  bool health = false;
  int tokens = 0;  // Join or cut the texts to this many tokens; 0 leaves them as they are.
  int inputs = 1;  // A call.

  // A row of the table for each value; at most one of the two. With neither, one call at a time.
  std::vector<int> concurrency;
  std::vector<int> rate;  // Calls a second.

  // 0: one for every 32 calls in flight or 5,000 calls a second. Over HTTP, where each call in flight needs a
  // connection of its own, these are threads.
  int connections = 0;
  Duration duration = std::chrono::seconds(5);
  Duration warm_up = std::chrono::seconds(1);
  std::filesystem::path json;
};

// Prints a table to standard output. Throws if the server cannot be reached or rejects the inputs, and after
// the table if calls failed for any reason but a full queue.
void bench_serve(const ServeBenchOptions& options);

}  // namespace fuseline
