fuseline_test(kernels
  SOURCES
    table_test.cc
  LIBRARIES fuseline_check
)
