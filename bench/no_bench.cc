// Takes the place of the benchmarks in an instrumented build, which would time nothing of use.
#include "base/status.h"
#include "bench/bench.h"
#include "bench/serve.h"
#include "bench/standard_models.h"

namespace fuseline {
namespace {

[[noreturn]] void refuse() {
  fail(Code::kUnsupported, "a build with FUSELINE_SANITIZER has no benchmarks; use ./dev build");
}

}  // namespace

void bench_models(const BenchOptions& /*options*/) { refuse(); }
void bench_kernels(const BenchOptions& /*options*/) { refuse(); }
void bench_serve(const ServeBenchOptions& /*options*/) { refuse(); }
std::vector<std::pair<std::string, Pass>> standard_passes() { refuse(); }
Autoencoder standard_autoencoder() { refuse(); }

}  // namespace fuseline
