// Turns the load generator's options into serialised calls.
#pragma once

#include "bench/serve.h"
#include "bench/serve_client.h"

namespace fuseline {

// Asks the server which model and method take the inputs, and how many tokens they have.
Workload make_workload(const ServeBenchOptions& options, Connection& server);

}  // namespace fuseline
