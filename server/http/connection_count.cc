#include "server/http/connection_count.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>

#include "base/status.h"
#include "server/log.h"

namespace fuseline {
namespace {

constexpr int kMostSurplus = 128;
// For surplus connections, the metrics port, the GPU's driver and the libraries.
constexpr rlim_t kOtherFiles = 512;

// 0 if the descriptor is closed.
ino_t inode_of(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

void ConnectionCount::Leave::operator()(ConnectionCount* count) const {
  const std::scoped_lock lock(count->mutex_);
  --(surplus ? count->surplus_ : count->own_);
}

ConnectionCount::Place ConnectionCount::enter() {
  const std::scoped_lock lock(mutex_);
  if (full()) forget_closed();
  const bool surplus = full();
  if (surplus && surplus_ >= kMostSurplus) return nullptr;
  ++(surplus ? surplus_ : own_);
  return {this, Leave{surplus}};
}

void ConnectionCount::hand_over(Place place, int socket) {
  const std::scoped_lock lock(mutex_);
  handed_over_[socket] = inode_of(socket);
  --place.release()->own_;
}

// gRPC does not say when it closes a socket, so this looks: only when it matters, and for a tenth of the time
// at most.
void ConnectionCount::forget_closed() {
  const TimePoint start = Clock::real().now();
  if (start < next_sweep_) return;
  std::erase_if(handed_over_, [](const auto& entry) { return inode_of(entry.first) != entry.second; });
  next_sweep_ = start + 10 * (Clock::real().now() - start);
}

int make_room_for_connections(int wanted) {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return wanted;
  const rlim_t needed = wanted + kOtherFiles;
  const rlimit raised{.rlim_cur = std::clamp(needed, files.rlim_cur, files.rlim_max),
                      .rlim_max = files.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) files = raised;
  const rlim_t room = files.rlim_cur - std::min(kOtherFiles, files.rlim_cur / 2);
  if (room >= static_cast<rlim_t>(wanted)) return wanted;
  write_log(
      LogLevel::kWarning,
      text("--max-connections is lowered from {} to {}, since the process may open {} files; see ulimit -Hn",
           wanted, room, files.rlim_cur));
  return static_cast<int>(room);
}

}  // namespace fuseline
