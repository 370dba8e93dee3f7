# The op set and its back ends, as one library. Each folder adds its own sources.
fuseline_library(kernels arena_plan.cc batch_shape.cc devices.cc environment.cc pass.cc quantization.cc
  resample.cc resample_host.cc resample_simd.cc)
# A fused multiply-add would round some weights differently from Pillow.
set_property(SOURCE resample.cc APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
# These would add only build time.
set_property(SOURCE resample_simd.cc APPEND PROPERTY COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)"
)
find_package(hwy CONFIG REQUIRED GLOBAL)
target_link_libraries(fuseline_kernels PUBLIC fuseline_base PRIVATE hwy::hwy)

set_target_properties(fuseline_base fuseline_kernels PROPERTIES ${shared_library_code} CXX_VISIBILITY_PRESET hidden)

add_subdirectory(reference)
add_subdirectory(tuning)
if(FUSELINE_CPU)
  set_property(SOURCE devices.cc APPEND PROPERTY COMPILE_DEFINITIONS FUSELINE_CPU)
  add_subdirectory(cpu)
endif()
include(gpu/sources.cmake)
if(FUSELINE_CUDA)
  add_subdirectory(cuda)
elseif(FUSELINE_HIP)
  add_subdirectory(hip)
else()
  target_sources(fuseline_kernels PRIVATE no_gpu.cc no_jpeg_decoder.cc)
  # Objects of their own, which a program with the emulator leaves out.
  set_source_files_properties(no_gpu.cc no_jpeg_decoder.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()
if(FUSELINE_CUDA OR FUSELINE_HIP)
  include(library.cmake)
endif()
if(FUSELINE_SERVER)
  add_subdirectory(check)
endif()
