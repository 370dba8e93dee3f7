// Monotonic time, behind an interface so that tests can move it by hand.
#pragma once

#include <atomic>
#include <chrono>

namespace fuseline {

using Duration = std::chrono::nanoseconds;
using TimePoint = std::chrono::time_point<std::chrono::steady_clock, Duration>;

inline constexpr TimePoint kNoDeadline = TimePoint::max();

constexpr double to_seconds(Duration duration) { return std::chrono::duration<double>(duration).count(); }

// Thread-safe.
class Clock {
 public:
  virtual ~Clock() = default;
  virtual TimePoint now() const = 0;

  // std::chrono::steady_clock. Lives as long as the process.
  static const Clock& real();
};

// Stands still until it is advanced.
class FakeClock final : public Clock {
 public:
  TimePoint now() const override { return TimePoint(Duration(nanoseconds_.load())); }
  void advance(Duration duration) { nanoseconds_ += duration.count(); }

 private:
  std::atomic<Duration::rep> nanoseconds_ = 0;
};

}  // namespace fuseline
