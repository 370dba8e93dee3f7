# What CUDA, HIP and HIP's emulator all compile. A program holds one of them, in an object library, so that the
# other layers are compiled alike whichever it is.
file(GLOB host_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/host/*.cc ${CMAKE_CURRENT_LIST_DIR}/api/*.cc)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cu)
set(gpu_host_sources ${host_sources} CACHE INTERNAL "")
set(gpu_kernel_sources ${kernel_sources} CACHE INTERNAL "")

# gpu_library(NAME SOURCE...): the shared host code, and more.
function(gpu_library name)
  add_library(${name} OBJECT ${gpu_host_sources} ${ARGN})
  target_link_libraries(${name} PRIVATE fuseline_base)
  use_standard_headers(${name})
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP ${shared_library_code})
  # The C API leaves out the back end, and all that this would bring along.
  foreach(source IN LISTS gpu_host_sources)
    if(source MATCHES "/gpu/(api/[a-z]+|host/(direct|runtime|workbench))\\.cc$")
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP direct)
    else()
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP backend)
    endif()
  endforeach()
endfunction()

# c_library(NAME [OBJECT...]): a shared library in lib/ that exports only the C API.
function(c_library name)
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: fuseline_*; local: *; };\n")
  file(CONFIGURE OUTPUT no_source.cc CONTENT "")
  add_library(${name} SHARED ${CMAKE_CURRENT_BINARY_DIR}/no_source.cc ${ARGN})
  target_link_libraries(${name} PRIVATE fuseline_kernels)
  target_link_options(${name} PRIVATE -static-libstdc++ -static-libgcc
    LINKER:--undefined=fuseline_last_error,--no-undefined,--as-needed
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endfunction()

# read_architectures(OPTION KNOWN RESULT): the option's list, however it is separated, in order.
function(read_architectures option known result)
  string(REGEX REPLACE "[, ]+" ";" architectures "${${option}}")
  list(REMOVE_DUPLICATES architectures)
  list(SORT architectures COMPARE NATURAL)
  set(unknown ${architectures})
  list(REMOVE_ITEM unknown ${known})
  if(unknown OR NOT architectures)
    message(FATAL_ERROR "${option} must list some of ${known}, not \"${${option}}\"")
  endif()
  set(${result} ${architectures} PARENT_SCOPE)
endfunction()
