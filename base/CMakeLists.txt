fuseline_library(base
  clock.cc
  cpus.cc
  dtype.cc
  status.cc
  tensor.cc
  thread_pool.cc
)
target_link_libraries(fuseline_base PUBLIC Threads::Threads)
