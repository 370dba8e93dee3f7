// Chooses the batches whose kernels are timed.
#pragma once

namespace fuseline {

// For one model on one device. The first batch is timed, so that figures appear at once. After that, untimed
// batches must run for 100 times as long as the last timed one took. Timed batches then fill under 1% of
// device time, so timing costs less than that however much it slows them.
class KernelSampler {
 public:
  // Whether to time the batch that is about to start.
  bool next() {
    if (in_flight_ || seconds_owed_ > 0) return false;
    in_flight_ = true;
    return true;
  }

  void record(bool timed, double device_seconds) {
    if (timed) in_flight_ = false;
    seconds_owed_ = timed ? kUntimedShare * device_seconds : seconds_owed_ - device_seconds;
  }

 private:
  static constexpr double kUntimedShare = 100;

  bool in_flight_ = false;
  double seconds_owed_ = 0;
};

}  // namespace fuseline
