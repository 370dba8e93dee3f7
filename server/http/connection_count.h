// The books of --max-connections.
#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/clock.h"

namespace fuseline {

// Thread-safe.
class ConnectionCount {
  struct Leave {
    bool surplus = false;
    void operator()(ConnectionCount* count) const;
  };

 public:
  // Hold it while the connection is open. It must not outlive the count.
  using Place = std::unique_ptr<ConnectionCount, Leave>;

  explicit ConnectionCount(int most) : most_(most) {}

  int most() const { return most_; }

  // Past the limit a few more get a surplus place, for long enough to be told so. Null when those are taken.
  Place enter();
  static bool is_surplus(const Place& place) { return place.get_deleter().surplus; }
  // For a socket that gRPC is about to take. It counts until gRPC has closed it.
  void hand_over(Place place, int socket);

 private:
  bool full() const { return own_ + std::ssize(handed_over_) >= most_; }
  void forget_closed();

  const int most_;
  std::mutex mutex_;
  int own_ = 0;
  int surplus_ = 0;
  std::unordered_map<int, ino_t> handed_over_;  // Each descriptor, with the socket that it stood for.
  TimePoint next_sweep_;
};

// Raises the process's limit on open files as far as it may, and returns how many of `wanted` connections fit
// beside everything else. If that is not all, the log says so.
int make_room_for_connections(int wanted);

}  // namespace fuseline
