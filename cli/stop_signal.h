// SIGTERM and SIGINT, as a request to stop.
#pragma once

#include <stop_token>
#include <thread>

#include "base/clock.h"

namespace fuseline {

// Make it before any other thread, so that they all inherit its signal mask. The first signal requests the
// stop; a second ends the process at once.
class StopSignal {
 public:
  StopSignal();
  ~StopSignal();

  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;

  std::stop_token token() const { return source_.get_token(); }
  // Stops without a signal. From any thread.
  void request() { source_.request_stop(); }

 private:
  std::stop_source source_;
  std::jthread watcher_;
};

// Sleeps until a stop is requested, or until `deadline`.
void wait_for_stop(const std::stop_token& stop, TimePoint deadline = kNoDeadline);

}  // namespace fuseline
