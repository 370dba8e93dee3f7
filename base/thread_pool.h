// A fixed set of threads that is fair between those who give it work.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

namespace fuseline {

// Names the calling thread for top, gdb and profilers. Linux keeps 15 bytes.
void set_thread_name(const std::string& name);

class ThreadPool {
 public:
  using Task = std::function<void()>;

  // Starts `threads` threads, at least one.
  ThreadPool(int threads, const std::string& name);
  // Runs every task that is still waiting, and those that they submit, then joins.
  ~ThreadPool();

  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  // Never blocks, and has no limit: admit work before submitting it. Tasks of one `lane` (any number, such as
  // a caller's id) start in order, and lanes take turns, so a short call waits for one task of a bulk job
  // rather than all of them. A task must not throw. It is destroyed on the pool's thread with no lock held.
  void submit(uint64_t lane, Task task);

  int size() const { return static_cast<int>(threads_.size()); }

 private:
  Task take();  // Empty once the pool is stopping and has no work.
  void stop();

  std::mutex mutex_;
  std::condition_variable ready_;
  std::unordered_map<uint64_t, std::deque<Task>> lanes_;  // None is empty.
  std::deque<uint64_t> turns_;                            // The keys of `lanes_`, next first.
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace fuseline
