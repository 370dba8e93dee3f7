fuseline_library(base
  cgroup.cc
  clock.cc
  cpus.cc
  dtype.cc
  memory.cc
  status.cc
  tensor.cc
  thread_pool.cc
)
target_link_libraries(fuseline_base PUBLIC Threads::Threads)
