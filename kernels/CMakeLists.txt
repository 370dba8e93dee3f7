# The op set and its back ends, as one library. Each folder adds its own sources.
fuseline_library(kernels arena_plan.cc batch_shape.cc devices.cc pass.cc quantization.cc resample.cc
  resample_host.cc resample_simd.cc)
# A fused multiply-add would round some weights differently from Pillow.
set_property(SOURCE resample.cc APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
# These would add only build time.
set_property(SOURCE resample_simd.cc APPEND PROPERTY COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)"
)
find_package(hwy CONFIG REQUIRED GLOBAL)
target_link_libraries(fuseline_kernels PUBLIC fuseline_base PRIVATE hwy::hwy)

add_subdirectory(reference)
add_subdirectory(tuning)
if(FUSELINE_CPU)
  set_property(SOURCE devices.cc APPEND PROPERTY COMPILE_DEFINITIONS FUSELINE_CPU)
  add_subdirectory(cpu)
endif()
if(FUSELINE_CUDA)
  set_property(SOURCE devices.cc APPEND PROPERTY COMPILE_DEFINITIONS FUSELINE_CUDA)
  add_subdirectory(cuda)
else()
  target_sources(fuseline_kernels PRIVATE no_jpeg_decoder.cc)
endif()
add_subdirectory(check)
