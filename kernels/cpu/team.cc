#include "kernels/cpu/team.h"

#include <omp.h>

#include <atomic>
#include <exception>

namespace fuseline::cpu {

void Team::run(int64_t count, const void* context, void (*call)(const void*, int64_t, int)) const {
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  // All threads or one: libgomp ends the threads that a smaller team leaves out.
#pragma omp parallel num_threads(threads_) if (count > 1)
  {
    omp_set_num_threads(1);  // What oneDNN sees, until the region ends.
    try {
      for (int64_t task = next++; task < count; task = next++) call(context, task, omp_get_thread_num());
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace fuseline::cpu
