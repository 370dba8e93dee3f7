# The op set and its back ends, as one library. Each folder adds its own sources.
fuseline_library(kernels arena_plan.cc batch_shape.cc devices.cc pass.cc resample.cc)
# A fused multiply-add would round some weights differently from Pillow.
set_property(SOURCE resample.cc APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)
target_link_libraries(fuseline_kernels PUBLIC fuseline_base)

add_subdirectory(reference)
if(FUSELINE_CPU)
  set_property(SOURCE devices.cc APPEND PROPERTY COMPILE_DEFINITIONS FUSELINE_CPU)
  add_subdirectory(cpu)
endif()
if(FUSELINE_CUDA)
  set_property(SOURCE devices.cc APPEND PROPERTY COMPILE_DEFINITIONS FUSELINE_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(check)
