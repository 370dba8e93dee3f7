# The CUDA back end, with the portable kernels of ../gpu. The runtime is linked statically and the driver not at
# all, so the program starts on a machine with neither.
if(NOT FUSELINE_CUDA_ARCHITECTURES STREQUAL "90a")
  message(FATAL_ERROR "FUSELINE_CUDA_ARCHITECTURES must be 90a (H100, H200), not ${FUSELINE_CUDA_ARCHITECTURES}")
endif()
find_package(CUDAToolkit 12.8 REQUIRED)

target_sources(fuseline_kernels PRIVATE
  backend.cc byte_chains.cc direct.cc discover.cc forms.cc guards.cc image_staging.cc placement.cc plan.cc runtime.cc
  staging.cc weights.cc workbench.cc
  ../gpu/norm.cu ../gpu/pool.cu ../gpu/resize.cu
  sm90/attention.cu sm90/gemm.cu sm90/gemm_bytes.cu sm90/tensor_map.cc)
target_link_libraries(fuseline_kernels PRIVATE CUDA::cudart_static)
set_target_properties(fuseline_kernels PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES 90a-real)
target_compile_options(fuseline_kernels PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xcompiler=-Wall;-Werror=all-warnings>")

# Only nvJPEG's header is needed here. The program loads the library when it runs, if it can.
find_path(FUSELINE_NVJPEG_INCLUDE nvjpeg.h HINTS ${FUSELINE_NVJPEG_ROOT} ${CUDAToolkit_INCLUDE_DIRS}
  PATH_SUFFIXES include targets/x86_64-linux/include NO_CACHE)
if(FUSELINE_NVJPEG_INCLUDE)
  file(REAL_PATH ${FUSELINE_NVJPEG_INCLUDE} nvjpeg_include)
  cmake_path(REPLACE_FILENAME nvjpeg_include lib OUTPUT_VARIABLE nvjpeg_folder)
  set_property(GLOBAL PROPERTY FUSELINE_NVJPEG_FOLDER ${nvjpeg_folder}) # For cmake/install.cmake.
  set(nvjpeg_sources jpeg_decoder.cc jpeg_engines.cc nvjpeg_library.cc)
  target_sources(fuseline_kernels PRIVATE ${nvjpeg_sources} ../gpu/jpeg_colour.cu)
  target_link_libraries(fuseline_kernels PRIVATE ${CMAKE_DL_LIBS})
  # Its folder is searched last, as it may hold another toolkit's headers too.
  set_source_files_properties(${nvjpeg_sources} TARGET_DIRECTORY fuseline_kernels PROPERTIES
    COMPILE_OPTIONS "-idirafter${nvjpeg_include}" COMPILE_DEFINITIONS "FUSELINE_NVJPEG_FOLDER=\"${nvjpeg_folder}\"")
else()
  message(STATUS "No nvjpeg.h, so libjpeg will decode every JPEG; set FUSELINE_NVJPEG_ROOT to use nvJPEG")
  target_sources(fuseline_kernels PRIVATE ../no_jpeg_decoder.cc)
endif()
