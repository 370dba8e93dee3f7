#include "base/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

namespace fuseline {

void set_thread_name(const std::string& name) {
  pthread_setname_np(pthread_self(), name.substr(0, 15).c_str());
}

ThreadPool::ThreadPool(int threads, const std::string& name) {
  try {
    for (int i = 0; i < std::max(threads, 1); ++i) {
      threads_.emplace_back([this, name] {
        set_thread_name(name);
        while (const Task task = take()) task();
      });
    }
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  ready_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::submit(uint64_t lane, Task task) {
  {
    const std::scoped_lock lock(mutex_);
    std::deque<Task>& tasks = lanes_[lane];
    if (tasks.empty()) turns_.push_back(lane);
    tasks.push_back(std::move(task));
  }
  ready_.notify_one();
}

ThreadPool::Task ThreadPool::take() {
  std::unique_lock lock(mutex_);
  ready_.wait(lock, [this] { return stopping_ || !turns_.empty(); });
  if (turns_.empty()) return nullptr;

  const auto lane = lanes_.find(turns_.front());
  turns_.pop_front();
  Task task = std::move(lane->second.front());
  lane->second.pop_front();
  if (lane->second.empty()) {
    lanes_.erase(lane);
  } else {
    turns_.push_back(lane->first);
  }
  return task;
}

}  // namespace fuseline
