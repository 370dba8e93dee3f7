// When to start on the next batch while one runs. Too early only costs latency, and too late idles the
// device, so every estimate here errs early.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "base/clock.h"

namespace fuseline {

// For one model on one device. Batches of queries and full ones may alternate, and neither says much about
// the other, so it keeps the last run for each power of two of rows.
class RunForecast {
 public:
  void record(int64_t rows, Duration device_time) { last_[size_class(rows)] = {rows, device_time}; }

  // A larger batch than the last takes no less time, and a smaller one no less for each row.
  Duration least_run_time(int64_t rows) const {
    const Run& last = last_[size_class(rows)];
    return rows >= last.rows ? last.time : last.time * rows / last.rows;
  }

 private:
  struct Run {
    int64_t rows = 0;
    Duration time{};
  };

  static size_t size_class(int64_t rows) { return std::bit_width(static_cast<uint64_t>(rows)); }

  std::array<Run, 64> last_{};
};

// For one device: the host's time to pack and launch a batch, of whichever model is next.
class LaunchForecast {
 public:
  // It rises at once and falls slowly.
  void record(Duration time) { time_ = std::max(time, time_ - time_ / 8); }

  // How far into a run of this length the next launch may wait. The margins cover its upload, which the
  // launch only starts, and a run that is faster than forecast.
  Duration delay_within(Duration run) const { return std::max(run * 7 / 8 - time_ * 5 / 4, Duration{}); }

 private:
  Duration time_{};
};

}  // namespace fuseline
