# Compiler settings, and the function that declares a layer.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Hot loops are vectorised by hand, so -O3 would only cost build time.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

# Argument structs are filled with designated initialisers that leave out what has a default.
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")

# For what goes into the shared library. An instrumented build has none, and one precompiled header for all.
set(shared_library_code POSITION_INDEPENDENT_CODE ON)
if(FUSELINE_SANITIZER)
  set(shared_library_code "")
  include(cmake/sanitizers.cmake)
endif()

find_package(Threads REQUIRED)

function(use_standard_headers target)
  if(TARGET standard_headers)
    target_precompile_headers(${target} REUSE_FROM standard_headers)
  endif()
endfunction()

# fuseline_library(NAME SOURCE...): a static library whose headers are included from the project's root.
function(fuseline_library name)
  add_library(fuseline_${name} STATIC ${ARGN})
  target_include_directories(fuseline_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  use_standard_headers(fuseline_${name})
endfunction()
