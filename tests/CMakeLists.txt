find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# fuseline_test(LAYER SOURCES ... LIBRARIES ...): the program LAYER_test, with each of its tests known to CTest.
function(fuseline_test layer)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${layer}_test ${arg_SOURCES})
  target_link_libraries(${layer}_test PRIVATE ${arg_LIBRARIES} GTest::gmock GTest::gtest_main)
  # Test bodies are slow to optimise and gain nothing from it.
  target_compile_options(${layer}_test PRIVATE -O0)
  # GoogleTest's headers are then read once.
  set_target_properties(${layer}_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  use_standard_headers(${layer}_test)
  gtest_discover_tests(${layer}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endfunction()

foreach(layer base kernels hub preprocess models quantize scheduler engine server fuzz soak emulator)
  add_subdirectory(${layer})
endforeach()
