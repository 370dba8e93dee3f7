#include "server/vacancies.h"

#include <utility>

namespace fuseline {

// Each of these two writes its own counter before it reads the other's, so one of them sees the other.
void Vacancies::wait(const ModelInfo* model, uint64_t seen, Wake wake) {
  const std::scoped_lock lock(mutex_);
  ++waiting_;
  if (count_ == seen) {
    waiters_[model].push_back(std::move(wake));
    return;
  }
  --waiting_;
  wake();
}

void Vacancies::announce(const ModelInfo* model) {
  ++count_;
  if (waiting_ == 0) return;
  const std::scoped_lock lock(mutex_);
  std::deque<Wake>& line = waiters_[model];
  for (bool woken = false; !woken && !line.empty(); line.pop_front()) {
    --waiting_;
    woken = line.front()();
  }
}

}  // namespace fuseline
