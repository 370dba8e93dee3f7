#include "cli/stop_signal.h"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <mutex>

#include "base/thread_pool.h"

namespace fuseline {

StopSignal::StopSignal() {
  // A client that hangs up, or a closed log pipe, is a failed write and no more.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));  // And so is a file that outgrows `ulimit -f`.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  watcher_ = std::jthread([this, signals](const std::stop_token& closing) {
    set_thread_name("signals");
    bool first = true;
    for (int number = 0; sigwait(&signals, &number) == 0 && !closing.stop_requested(); first = false) {
      if (!first) std::_Exit(128 + number);
      request();
    }
  });
}

StopSignal::~StopSignal() {
  watcher_.request_stop();
  pthread_kill(watcher_.native_handle(), SIGINT);  // Only to end its wait.
}

void wait_for_stop(const std::stop_token& stop, TimePoint deadline) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleep;
  // Built against an old glibc, `wait_until` converts to the system's clock. kNoDeadline overflows there, and
  // the wait would spin.
  if (deadline == kNoDeadline) {
    sleep.wait(lock, stop, [] { return false; });
  } else {
    sleep.wait_until(lock, stop, deadline, [] { return false; });
  }
}

}  // namespace fuseline
