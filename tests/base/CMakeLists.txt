fuseline_test(base
  SOURCES
    ascii_test.cc
    dtype_test.cc
    threads_test.cc
  LIBRARIES fuseline_base
)
