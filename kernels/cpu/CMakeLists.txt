find_package(dnnl CONFIG REQUIRED GLOBAL)
find_package(hwy CONFIG REQUIRED GLOBAL)
find_package(OpenMP REQUIRED COMPONENTS CXX GLOBAL)

target_sources(fuseline_kernels PRIVATE
  attend.cc attention.cc backend.cc buffer.cc byte_gemm.cc byte_product.cc byte_simd.cc cache_ops.cc conv.cc
  float_product.cc gemm.cc group_norm.cc linear.cc rotary.cc row_ops.cc simd.cc strip_matrices.cc team.cc
  tile_conv.cc winograd.cc winograd_simd.cc
)
target_link_libraries(fuseline_kernels PRIVATE DNNL::dnnl hwy::hwy OpenMP::OpenMP_CXX)
