# The HIP back end, with the portable kernels of ../gpu. Clang is called directly, as CMake's HIP language would
# link ROCm's runtime into the program, which must start without it.
read_architectures(FUSELINE_HIP_ARCHITECTURES "gfx90a;gfx942;gfx1100;gfx1101;gfx1102" architectures)

find_program(hip_compiler clang++ PATHS ${FUSELINE_ROCM_ROOT}/llvm/bin ${FUSELINE_ROCM_ROOT}/lib/llvm/bin
  NO_DEFAULT_PATH NO_CACHE)
if(NOT hip_compiler OR NOT EXISTS ${FUSELINE_ROCM_ROOT}/include/hip/hip_runtime.h)
  message(FATAL_ERROR "${FUSELINE_ROCM_ROOT} must hold llvm/bin/clang++ and include/hip; set FUSELINE_ROCM_ROOT")
endif()

# Kernels and host code pass each other the standard library's types, so Clang takes the host compiler's.
set(toolchain "")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  foreach(question dumpmachine print-sysroot print-libgcc-file-name)
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} -${question} OUTPUT_VARIABLE ${question}
      OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
  cmake_path(GET print-libgcc-file-name PARENT_PATH gcc_folder)
  set(toolchain --target=${dumpmachine} --gcc-install-dir=${gcc_folder} --sysroot=${print-sysroot})
endif()
list(TRANSFORM architectures PREPEND --offload-arch= OUTPUT_VARIABLE targets)

file(GLOB matrix_sources CONFIGURE_DEPENDS *.cu)
foreach(source IN LISTS gpu_kernel_sources matrix_sources)
  cmake_path(GET source STEM name)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  # Without contraction, every tile shape rounds alike.
  add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d COMMENT "Building HIP object ${name}.o"
    COMMAND ${hip_compiler} -x hip -std=c++20 -O3 -fPIC -ffp-contract=off -fno-strict-aliasing -Wall ${targets}
      ${toolchain} --rocm-path=${FUSELINE_ROCM_ROOT} -DFUSELINE_HIP -I${PROJECT_SOURCE_DIR} -MD -MF ${object}.d
      -c ${source} -o ${object}
    VERBATIM)
  list(APPEND objects ${object})
endforeach()
add_custom_target(hip_objects DEPENDS ${objects})

gpu_library(fuseline_gpu device.cc runtime_library.cc ../no_jpeg_decoder.cc)
list(JOIN architectures ", " names)
target_compile_definitions(fuseline_gpu PRIVATE FUSELINE_HIP __HIP_PLATFORM_AMD__
  "FUSELINE_HIP_ARCHITECTURES=\"${names}\"" "FUSELINE_ROCM_ROOT=\"${FUSELINE_ROCM_ROOT}\"")
target_compile_options(fuseline_gpu PRIVATE -idirafter${FUSELINE_ROCM_ROOT}/include)
target_sources(fuseline_kernels PRIVATE $<TARGET_OBJECTS:fuseline_gpu> ${objects})
add_dependencies(fuseline_kernels hip_objects)
set_source_files_properties(${objects} TARGET_DIRECTORY fuseline_kernels PROPERTIES GENERATED ON)
target_link_libraries(fuseline_kernels PRIVATE ${CMAKE_DL_LIBS})
