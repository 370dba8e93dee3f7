# The CUDA back end, with the portable kernels of ../gpu. The runtime is linked statically and the driver not at
# all, so the program starts on a machine with neither.
#
# CMake would take another toolkit's runtime from the system's folders before the compiler's own.
find_library(CUDA_CUDART cudart PATHS ${CMAKE_CUDA_HOST_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH)
find_library(CUDA_cudart_static_LIBRARY cudart_static PATHS ${CMAKE_CUDA_HOST_IMPLICIT_LINK_DIRECTORIES} NO_DEFAULT_PATH)
find_package(CUDAToolkit 12.8 REQUIRED)

read_architectures(FUSELINE_CUDA_ARCHITECTURES "80;86;89;90a;100;120" architectures)

# The oldest also goes in as PTX, which the driver compiles for a GPU that is newer than all of them.
set(portable_flags "")
set(ptx_architecture "")
foreach(architecture IN LISTS architectures)
  list(APPEND portable_flags -gencode=arch=compute_${architecture},code=sm_${architecture})
  if(NOT ptx_architecture AND NOT architecture STREQUAL "90a")
    set(ptx_architecture ${architecture})
    list(APPEND portable_flags -gencode=arch=compute_${architecture},code=compute_${architecture})
  endif()
endforeach()

function(add_kernels flags)
  target_sources(fuseline_gpu PRIVATE ${ARGN})
  set_property(SOURCE ${ARGN} APPEND PROPERTY COMPILE_OPTIONS ${flags})
endfunction()

gpu_library(fuseline_gpu byte_chains.cc device.cc discover.cc launch.cc paths.cc)
target_sources(fuseline_kernels PRIVATE $<TARGET_OBJECTS:fuseline_gpu>)
add_kernels("${portable_flags}" ${gpu_kernel_sources} probe.cu
  sm80/attention.cu sm80/attention_gradients.cu sm80/conv.cu sm80/dense_attention.cu sm80/wide_attention.cu
  sm80/gemm.cu sm80/gemm_bytes.cu sm80/narrow_conv.cu)
if("90a" IN_LIST architectures)
  add_kernels(-gencode=arch=compute_90a,code=sm_90a
    sm90/attention.cu sm90/attention_gradients.cu sm90/conv.cu sm90/dense_attention.cu sm90/gemm.cu sm90/gemm_bytes.cu)
  target_sources(fuseline_gpu PRIVATE sm90/tensor_map.cc)
  set_property(SOURCE paths.cc APPEND PROPERTY COMPILE_DEFINITIONS FUSELINE_SM90)
endif()
list(JOIN architectures ", " names)
set_property(SOURCE device.cc APPEND PROPERTY COMPILE_DEFINITIONS
  "FUSELINE_CUDA_ARCHITECTURES=\"${names}\"")
target_link_libraries(fuseline_gpu PRIVATE CUDA::toolkit)
target_link_libraries(fuseline_kernels INTERFACE $<LINK_ONLY:CUDA::cudart_static>)
set_target_properties(fuseline_gpu PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES OFF)
target_compile_options(fuseline_gpu PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xcompiler=-Wall;-Werror=all-warnings;-Xfatbin=-compress-all>")

# Only nvJPEG's header is needed here. The program loads the library when it runs, if it can.
find_path(FUSELINE_NVJPEG_INCLUDE nvjpeg.h HINTS ${FUSELINE_NVJPEG_ROOT} ${CUDAToolkit_INCLUDE_DIRS}
  PATH_SUFFIXES include targets/x86_64-linux/include NO_CACHE)
if(FUSELINE_NVJPEG_INCLUDE)
  file(REAL_PATH ${FUSELINE_NVJPEG_INCLUDE} nvjpeg_include)
  cmake_path(REPLACE_FILENAME nvjpeg_include lib OUTPUT_VARIABLE nvjpeg_folder)
  set_property(GLOBAL PROPERTY FUSELINE_NVJPEG_FOLDER ${nvjpeg_folder}) # For cmake/install.cmake.
  set(nvjpeg_sources jpeg_decoder.cc jpeg_engines.cc nvjpeg_library.cc)
  target_sources(fuseline_gpu PRIVATE ${nvjpeg_sources})
  add_kernels("${portable_flags}" jpeg_colour.cu)
  target_link_libraries(fuseline_kernels PRIVATE ${CMAKE_DL_LIBS})
  # Its folder is searched last, as it may hold another toolkit's headers too.
  set_source_files_properties(${nvjpeg_sources} PROPERTIES
    COMPILE_OPTIONS "-idirafter${nvjpeg_include}" COMPILE_DEFINITIONS "FUSELINE_NVJPEG_FOLDER=\"${nvjpeg_folder}\"")
else()
  message(STATUS "No nvjpeg.h, so libjpeg will decode every JPEG; set FUSELINE_NVJPEG_ROOT to use nvJPEG")
  target_sources(fuseline_gpu PRIVATE ../no_jpeg_decoder.cc)
endif()
