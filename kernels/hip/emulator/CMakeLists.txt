# The HIP back end's own sources, compiled for the CPU against the stand-ins in hip/. A program that links one of
# these libraries gets it in place of the build's GPU back end: the linker then needs none of that one's objects.
file(GLOB matrix_sources CONFIGURE_DEPENDS ../*.cu)
set(device_sources ${gpu_kernel_sources} ${matrix_sources})

set_source_files_properties(${device_sources} PROPERTIES LANGUAGE CXX
  COMPILE_OPTIONS "-O1;-fno-strict-aliasing;-ffp-contract=off;-Wno-unknown-pragmas;-Wno-sign-compare;-Wno-psabi")
set_source_files_properties(instructions.cc waves.cc PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all;-Wno-psabi")
set_source_files_properties(${device_sources} instructions.cc waves.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
set_property(SOURCE ${device_sources} instructions.cc APPEND PROPERTY COMPILE_OPTIONS -march=x86-64-v3)

foreach(lanes 32 64)
  gpu_library(emulated_${lanes} ${device_sources} ../device.cc ../../no_jpeg_decoder.cc instructions.cc runtime.cc
    waves.cc)
  target_include_directories(emulated_${lanes} BEFORE PRIVATE .)
  target_compile_definitions(emulated_${lanes} PRIVATE FUSELINE_HIP $<$<EQUAL:${lanes},32>:__GFX11__>
    "FUSELINE_HIP_ARCHITECTURES=\"$<IF:$<EQUAL:${lanes},32>,gfx1100$<COMMA> gfx1101,gfx90a>\"")
endforeach()
