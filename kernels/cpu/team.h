// The threads that share each step of a batch.
#pragma once

#include <cstdint>

namespace fuseline::cpu {

class Team {
 public:
  explicit Team(int threads) : threads_(threads) {}

  int threads() const { return threads_; }

  // Calls body(task, thread) for each task below `count`, and returns when all are done. Tasks start in order
  // on whichever thread is free, since gRPC and the tokenizer take cores away at any time. oneDNN, called
  // from a task, stays on that task's thread. Rethrows one of the tasks' exceptions.
  template <typename Body>
  void for_each(int64_t count, const Body& body) const {
    run(count, &body, [](const void* context, int64_t task, int thread) {
      (*static_cast<const Body*>(context))(task, thread);
    });
  }

 private:
  void run(int64_t count, const void* context, void (*call)(const void*, int64_t, int)) const;

  int threads_;
};

}  // namespace fuseline::cpu
