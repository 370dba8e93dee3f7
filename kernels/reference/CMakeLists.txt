target_sources(fuseline_kernels PRIVATE backend.cc bytes.cc cache_ops.cc host_backend.cc host_cache.cc ops.cc
  picture_ops.cc ../cache_rules.cc
)
target_link_libraries(fuseline_kernels PRIVATE Threads::Threads)
# These loops take most of the checks' time, and -O2 vectorises only those of a fixed length.
set_property(SOURCE bytes.cc ops.cc TARGET_DIRECTORY fuseline_kernels APPEND PROPERTY COMPILE_OPTIONS
  $<$<CONFIG:Release>:-O3> $<$<CONFIG:Sanitize>:-O2>
)
set_source_files_properties(bytes.cc ops.cc TARGET_DIRECTORY fuseline_kernels PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
