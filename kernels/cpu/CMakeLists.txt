find_package(dnnl CONFIG REQUIRED GLOBAL)
find_package(hwy CONFIG REQUIRED GLOBAL)
find_package(OpenMP REQUIRED COMPONENTS CXX GLOBAL)

target_sources(fuseline_kernels PRIVATE
  attention.cc backend.cc buffer.cc gemm.cc linear.cc row_ops.cc simd.cc team.cc
)
target_link_libraries(fuseline_kernels PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)

# For fp32 these add only build time to SSE2, AVX2 and AVX-512.
set_property(SOURCE simd.cc TARGET_DIRECTORY fuseline_kernels APPEND PROPERTY COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2)"
)
