fuseline_library(base
  dtype.cc
  status.cc
  tensor.cc
)
target_link_libraries(fuseline_base PUBLIC Threads::Threads)
