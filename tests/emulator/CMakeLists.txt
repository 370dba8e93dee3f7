# The HIP back end under emulation, at both wave sizes. The programs differ only in the library that they link.
add_subdirectory(${PROJECT_SOURCE_DIR}/kernels/hip/emulator emulator)

add_library(emulator_tests OBJECT amd_device_test.cc amd_table_test.cc c_attention_test.cc c_products_test.cc
  ../kernels/direct_test.cc)
target_link_libraries(emulator_tests PUBLIC fuseline_check GTest::gmock GTest::gtest_main)
target_compile_options(emulator_tests PRIVATE -Og)
set_target_properties(emulator_tests PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

# For the tests of the PyTorch ops.
c_library(emulated_kernels $<TARGET_OBJECTS:emulated_64>)

foreach(lanes 32 64)
  add_executable(wave${lanes}_test $<TARGET_OBJECTS:emulated_${lanes}>)
  target_link_libraries(wave${lanes}_test PRIVATE emulator_tests)
  gtest_discover_tests(wave${lanes}_test TEST_PREFIX wave${lanes}. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)

  add_executable(wave${lanes}_server $<TARGET_OBJECTS:emulated_${lanes}> $<TARGET_OBJECTS:fuseline>)
  target_link_libraries(wave${lanes}_server PRIVATE fuseline_commands)
endforeach()
