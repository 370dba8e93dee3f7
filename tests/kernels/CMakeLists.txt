fuseline_test(kernels
  SOURCES
    backend_test.cc
    bytes_test.cc
    cache_test.cc
    check_test.cc
    database_test.cc
    pass_test.cc
    pictures_test.cc
    same_bits_test.cc
    stand_in_test.cc
    table_run_test.cc
    table_test.cc
    tuner_test.cc
  LIBRARIES fuseline_check
)
if(FUSELINE_CPU)
  target_sources(kernels_test PRIVATE instruction_sets_test.cc)
  target_link_libraries(kernels_test PRIVATE hwy::hwy)
endif()
if(FUSELINE_CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_sources(kernels_test PRIVATE cuda/device_test.cc cuda/plan_test.cc direct_test.cc)
  target_link_libraries(kernels_test PRIVATE CUDA::toolkit)
endif()

add_executable(resize_tool resize_tool.cc)
target_link_libraries(resize_tool PRIVATE fuseline_kernels)
