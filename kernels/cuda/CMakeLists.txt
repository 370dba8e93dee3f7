# The CUDA back end, with the portable kernels of ../gpu. The runtime is linked statically and the driver not at
# all, so the program starts on a machine with neither.
if(NOT FUSELINE_CUDA_ARCHITECTURES STREQUAL "90a")
  message(FATAL_ERROR "FUSELINE_CUDA_ARCHITECTURES must be 90a (H100, H200), not ${FUSELINE_CUDA_ARCHITECTURES}")
endif()
find_package(CUDAToolkit 12.8 REQUIRED)

target_sources(fuseline_kernels PRIVATE
  backend.cc direct.cc discover.cc forms.cc guards.cc image_staging.cc placement.cc plan.cc runtime.cc staging.cc weights.cc
  workbench.cc
  ../gpu/norm.cu ../gpu/pool.cu ../gpu/resize.cu
  sm90/attention.cu sm90/gemm.cu sm90/tensor_map.cc)
target_link_libraries(fuseline_kernels PRIVATE CUDA::cudart_static)
set_target_properties(fuseline_kernels PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES 90a-real)
target_compile_options(fuseline_kernels PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xcompiler=-Wall;-Werror=all-warnings>")
