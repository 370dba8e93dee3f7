# The CUDA back end, with the portable kernels of ../gpu. The runtime is linked statically and the driver not at
# all, so the program starts on a machine with neither.
find_package(CUDAToolkit 12.8 REQUIRED)

set(known_architectures 80 86 89 90a 100 120)
string(REGEX REPLACE "[, ]+" ";" architectures "${FUSELINE_CUDA_ARCHITECTURES}")
list(REMOVE_DUPLICATES architectures)
list(SORT architectures COMPARE NATURAL)
set(unknown ${architectures})
list(REMOVE_ITEM unknown ${known_architectures})
if(unknown OR NOT architectures)
  message(FATAL_ERROR
    "FUSELINE_CUDA_ARCHITECTURES must list some of ${known_architectures}, not \"${FUSELINE_CUDA_ARCHITECTURES}\"")
endif()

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
  target_sources(fuseline_kernels PRIVATE ${ARGN})
  set_property(SOURCE ${ARGN} TARGET_DIRECTORY fuseline_kernels APPEND PROPERTY COMPILE_OPTIONS ${flags})
endfunction()

target_sources(fuseline_kernels PRIVATE
  backend.cc byte_chains.cc device.cc direct.cc discover.cc forms.cc guards.cc image_staging.cc paths.cc placement.cc
  plan.cc runtime.cc staging.cc weights.cc workbench.cc)
add_kernels("${portable_flags}" ../gpu/norm.cu ../gpu/pool.cu ../gpu/resize.cu probe.cu
  sm80/attention.cu sm80/gemm.cu sm80/gemm_bytes.cu)
if("90a" IN_LIST architectures)
  add_kernels(-gencode=arch=compute_90a,code=sm_90a sm90/attention.cu sm90/gemm.cu sm90/gemm_bytes.cu)
  target_sources(fuseline_kernels PRIVATE sm90/tensor_map.cc)
  set_property(SOURCE paths.cc TARGET_DIRECTORY fuseline_kernels APPEND PROPERTY COMPILE_DEFINITIONS FUSELINE_SM90)
endif()
list(JOIN architectures ", " names)
set_property(SOURCE device.cc TARGET_DIRECTORY fuseline_kernels APPEND PROPERTY COMPILE_DEFINITIONS
  "FUSELINE_CUDA_ARCHITECTURES=\"${names}\"")
target_link_libraries(fuseline_kernels PRIVATE CUDA::cudart_static)
set_target_properties(fuseline_kernels PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES OFF)
target_compile_options(fuseline_kernels PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xcompiler=-Wall;-Werror=all-warnings;-Xfatbin=-compress-all>")

# Only nvJPEG's header is needed here. The program loads the library when it runs, if it can.
find_path(FUSELINE_NVJPEG_INCLUDE nvjpeg.h HINTS ${FUSELINE_NVJPEG_ROOT} ${CUDAToolkit_INCLUDE_DIRS}
  PATH_SUFFIXES include targets/x86_64-linux/include NO_CACHE)
if(FUSELINE_NVJPEG_INCLUDE)
  file(REAL_PATH ${FUSELINE_NVJPEG_INCLUDE} nvjpeg_include)
  cmake_path(REPLACE_FILENAME nvjpeg_include lib OUTPUT_VARIABLE nvjpeg_folder)
  set_property(GLOBAL PROPERTY FUSELINE_NVJPEG_FOLDER ${nvjpeg_folder}) # For cmake/install.cmake.
  set(nvjpeg_sources jpeg_decoder.cc jpeg_engines.cc nvjpeg_library.cc)
  target_sources(fuseline_kernels PRIVATE ${nvjpeg_sources})
  add_kernels("${portable_flags}" ../gpu/jpeg_colour.cu)
  target_link_libraries(fuseline_kernels PRIVATE ${CMAKE_DL_LIBS})
  # Its folder is searched last, as it may hold another toolkit's headers too.
  set_source_files_properties(${nvjpeg_sources} TARGET_DIRECTORY fuseline_kernels PROPERTIES
    COMPILE_OPTIONS "-idirafter${nvjpeg_include}" COMPILE_DEFINITIONS "FUSELINE_NVJPEG_FOLDER=\"${nvjpeg_folder}\"")
else()
  message(STATUS "No nvjpeg.h, so libjpeg will decode every JPEG; set FUSELINE_NVJPEG_ROOT to use nvJPEG")
  target_sources(fuseline_kernels PRIVATE ../no_jpeg_decoder.cc)
endif()
