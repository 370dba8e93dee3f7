fuseline_test(base
  SOURCES
    dtype_test.cc
    threads_test.cc
  LIBRARIES fuseline_base
)
