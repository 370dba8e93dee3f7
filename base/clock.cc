#include "base/clock.h"

namespace fuseline {
namespace {

class SteadyClock final : public Clock {
 public:
  TimePoint now() const override { return std::chrono::steady_clock::now(); }
};

}  // namespace

const Clock& Clock::real() {
  static const SteadyClock clock;
  return clock;
}

}  // namespace fuseline
