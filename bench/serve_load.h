// One run of the load generator.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.h"
#include "bench/serve_workload.h"

namespace fuseline::driver {

struct Load {
  // One of these is 0.
  int concurrency = 0;  // A closed loop: each reply starts the next call.
  int rate = 0;         // Evenly spaced calls a second, whatever the server does.
  int clients = 1;
  Duration warm_up{};
  Duration duration{};
};

struct LoadResult {
  int connections = 0;

  // Of the calls that succeeded within `duration`.
  int64_t calls = 0;
  int64_t inputs = 0;
  int64_t tokens = 0;

  // Of the calls that ended after the warm-up, however late: leaving out the slowest would flatter a server.
  // At a fixed rate a latency runs from when the call was due, so a stall counts for every call that it held.
  std::vector<Duration> latencies;  // Of those that succeeded, the shortest first.
  int64_t refused = 0;              // RESOURCE_EXHAUSTED, or HTTP's 429.
  int64_t failed = 0;               // Any other status.
  std::string first_failure;
};

// Returns when every call has ended. Those still open a minute after the run are cancelled, and so fail.
LoadResult run_load(const Target& target, const Workload& workload, const Load& load);

}  // namespace fuseline::driver
