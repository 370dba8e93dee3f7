// What --deterministic costs a CPU: two BERT layers with it and without it, run in turns.
//
//   deterministic_bench [THREADS [SECONDS_A_CASE]]
//
// Each round gives one ratio, so whatever slows the machine for longer than a round drops out. The control is
// a second back end without it, and shows what is left of the noise.
#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <random>
#include <string>

#include "base/cpus.h"
#include "base/status.h"
#include "kernels/check/problem.h"
#include "kernels/include/devices.h"

namespace fuseline {
namespace {

Pass two_layers(int hidden) {
  check::Draft d("deterministic");
  d.sequences({128});
  Pass& p = d.pass;
  const auto square = [&] { return d.weights(hidden, hidden); };
  Value x = d.embed(hidden, 2);
  for (int layer = 0; layer < 2; ++layer) {
    const auto [q, k, v] = p.linear({.in = x, .weights = {square(), square(), square()}}).split<3>();
    const Value context = p.attention({.q = q, .k = k, .v = v, .heads = 12});
    x = p.linear({.in = context, .weights = {square()}, .residual = x, .norm = d.norm(hidden)});
    x = p.feed_forward({.in = x,
                        .up = d.weights(4 * hidden, hidden),
                        .down = d.weights(hidden, 4 * hidden),
                        .residual = x,
                        .norm = d.norm(hidden)});
  }
  p.output(p.pool({x}));
  return p;
}

struct Contender {
  Contender(const Pass& pass, const BackendOptions& options)
      : backend(open_backend({DeviceKind::kCpu}, options)),
        program(backend->prepare(pass, DType::kF32, backend->info().batch)) {}

  double seconds(const Batch& batch) const {
    backend->submit(*program, batch);
    return backend->wait().device_seconds;
  }

  std::unique_ptr<Backend> backend;
  std::unique_ptr<Program> program;
};

// The median in percent above 1, and the ranks that hold it with 95% confidence.
std::string summary(std::vector<double> ratios) {
  std::ranges::sort(ratios);
  const auto count = static_cast<double>(ratios.size());
  const auto percent = [&](double deviations) {
    const double rank = std::clamp((count + deviations * std::sqrt(count)) / 2, 0.0, count - 1);
    return 100 * (ratios[static_cast<size_t>(rank)] - 1);
  };
  return text("{:+5.1f}% ({:+5.1f} to {:+5.1f})", percent(0), percent(-1.96), percent(1.96));
}

void compare(int hidden, int threads, double seconds) {
  const Pass pass = two_layers(hidden);
  const BackendOptions off{.threads = threads, .deterministic = false};
  const std::array<Contender, 3> contenders{{{pass, off}, {pass, {.threads = threads}}, {pass, off}}};
  std::mt19937 random;
  std::vector<int32_t> ids(128);
  for (int32_t& id : ids) id = static_cast<int32_t>(random() % 200);

  // Row counts that no tile divides, since their rest is where the two differ.
  for (const auto [count, length] : {std::array{1, 5}, {1, 17}, {1, 119}, {9, 37}, {55, 37}}) {
    const std::vector<Sequence> sequences(count, {.length = length, .ids = std::span(ids).first(length)});
    const Batch batch{.sequences = sequences};
    for (const Contender& contender : contenders) contender.seconds(batch);
    std::vector<double> costs;
    std::vector<double> controls;
    std::array order{0, 1, 2};
    for (double spent = 0; spent < seconds || costs.size() < 9;) {
      std::ranges::shuffle(order, random);
      std::array<double, 3> times{};
      for (const int i : order) spent += times[i] = contenders[i].seconds(batch);
      costs.push_back(times[1] / times[0]);
      controls.push_back(times[2] / times[0]);
    }
    std::cout << text("width {}, {:2}x{:<3} {:5} rounds  cost {}  control {}\n", hidden, count, length,
                      costs.size(), summary(costs), summary(controls))
              << std::flush;
  }
}

}  // namespace
}  // namespace fuseline

int main(int argc, char** argv) try {
  const int threads = argc > 1 ? std::stoi(argv[1]) : fuseline::usable_cpus();
  const double seconds = argc > 2 ? std::stod(argv[2]) : 3;
  for (const int hidden : {384, 768}) fuseline::compare(hidden, threads, seconds);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "usage: deterministic_bench [THREADS [SECONDS_A_CASE]]: " << error.what() << '\n';
  return 1;
}
