// When to start on the next batch while one runs. Too early only costs latency, and too late idles the
// device, so every estimate here errs early.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/clock.h"

namespace fuseline {

// For one model on one device.
class RunForecast {
 public:
  void record(int64_t rows, Duration device_time) {
    rows_ = rows;
    time_ = device_time;
  }

  // A larger batch than the last takes no less time, and a smaller one no less for each row.
  Duration least_run_time(int64_t rows) const { return rows >= rows_ ? time_ : time_ * rows / rows_; }

 private:
  int64_t rows_ = 0;
  Duration time_{};
};

// For one device: the host's time to pack and launch a batch, of whichever model is next.
class LaunchForecast {
 public:
  // It rises at once and falls slowly.
  void record(Duration time) { time_ = std::max(time, time_ - time_ / 8); }

  // How far into a run of this length the next launch may wait. The margins cover its upload, which the
  // launch only starts, and a run that is faster than forecast.
  Duration delay_within(Duration run) const { return std::max(run * 3 / 4 - 2 * time_, Duration{}); }

 private:
  Duration time_{};
};

}  // namespace fuseline
