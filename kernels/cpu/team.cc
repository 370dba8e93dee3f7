// OpenMP would end each step with a spinning barrier for all threads, which costs a time slice whenever
// another process has one of their cores. Here a step waits only for the threads that joined it, and spins
// briefly.
#include "kernels/cpu/team.h"

#include <immintrin.h>
#include <omp.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <optional>
#include <thread>
#include <vector>

namespace fuseline::cpu {
namespace {

// About what sleeping and being woken costs.
constexpr std::chrono::microseconds kSpin(100);

uint32_t await_change(const std::atomic<uint32_t>& value, uint32_t old) {
  const auto until = std::chrono::steady_clock::now() + kSpin;
  while (value == old && std::chrono::steady_clock::now() < until) _mm_pause();
  value.wait(old);
  return value;
}

struct Tasks {
  int64_t count = 0;
  const void* context = nullptr;
  void (*call)(const void*, int64_t, int) = nullptr;
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error;

  void take(int thread) noexcept {
    omp_set_num_threads(1);  // What oneDNN sees on this thread.
    try {
      for (int64_t task = next++; task < count; task = next++) call(context, task, thread);
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

// Threads 1 and up. The caller is thread 0.
class Workers {
 public:
  Workers() = default;
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() {
    stopping_ = true;
    wake();
  }

  int size() const { return static_cast<int>(threads_.size()); }
  void add() {
    threads_.emplace_back([this, thread = size() + 1] { work(thread); });
  }

  void share(Tasks& tasks) {
    tasks_ = &tasks;
    door_ = kOpen;
    wake();
    tasks.take(0);
    for (uint32_t inside = door_ -= kOpen; inside != 0;) inside = await_change(door_, inside);
  }

 private:
  static constexpr uint32_t kOpen = 1U << 31;

  void wake() {
    ++step_;
    step_.notify_all();
  }

  bool enter() {
    uint32_t door = door_;
    while (door >= kOpen && !door_.compare_exchange_weak(door, door + 1)) {
    }
    return door >= kOpen;
  }

  void work(int thread) {
    for (uint32_t step = step_; !stopping_; step = await_change(step_, step)) {
      if (!enter()) continue;
      tasks_->take(thread);
      if (--door_ == 0) door_.notify_one();
    }
  }

  Tasks* tasks_ = nullptr;
  std::atomic<uint32_t> step_ = 0;
  std::atomic<uint32_t> door_ = 0;  // kOpen while workers may join, plus the number that are inside.
  std::atomic<bool> stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace

void Team::run(int64_t count, const void* context, void (*call)(const void*, int64_t, int)) const {
  Tasks tasks{.count = count, .context = context, .call = call};
  if (count > 1 && threads_ > 1) {
    thread_local std::optional<Workers> workers;
    if (!workers || workers->size() != threads_ - 1) {
      workers.emplace();
      while (workers->size() < threads_ - 1) workers->add();
    }
    workers->share(tasks);
  } else {
    tasks.take(0);
  }
  if (tasks.error) std::rethrow_exception(tasks.error);
}

}  // namespace fuseline::cpu
