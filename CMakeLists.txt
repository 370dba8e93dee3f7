cmake_minimum_required(VERSION 3.28)
project(fuseline VERSION 0.1.0 LANGUAGES C CXX)

option(FUSELINE_CUDA "Build the CUDA back end" OFF)
set(FUSELINE_CUDA_ARCHITECTURES "80;90a" CACHE STRING "The GPUs to build kernels for, of 80;86;89;90a;100;120")
set(FUSELINE_NVJPEG_ROOT "" CACHE PATH "Where nvJPEG is, if the CUDA toolkit does not have it")
option(FUSELINE_CPU "Build the oneDNN back end" ON)
option(FUSELINE_DOWNLOADS "Download models from a hub; without it, only folders and the cache serve" ON)
option(FUSELINE_TESTS "Build the tests" ON)

if(FUSELINE_CUDA)
  enable_language(CUDA)
endif()
include(cmake/settings.cmake)

foreach(layer base proto kernels hub preprocess models quantize scheduler engine server bench cli)
  add_subdirectory(${layer})
endforeach()
include(cmake/install.cmake)

if(FUSELINE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
