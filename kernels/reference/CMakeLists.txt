target_sources(fuseline_kernels PRIVATE backend.cc host_backend.cc ops.cc)
target_link_libraries(fuseline_kernels PRIVATE Threads::Threads)
