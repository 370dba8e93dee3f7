# The C API as a shared library that needs nothing else, for find_package(FuselineKernels). See docs/library.md.
include(CMakePackageConfigHelpers)

file(CONFIGURE OUTPUT exports.map CONTENT "{ global: fuseline_*; local: *; };\n")
file(CONFIGURE OUTPUT no_source.cc CONTENT "")
add_library(kernel_library SHARED ${CMAKE_CURRENT_BINARY_DIR}/no_source.cc)
target_link_libraries(kernel_library PRIVATE fuseline_kernels)
target_link_options(kernel_library PRIVATE -static-libstdc++ -static-libgcc
  LINKER:--undefined=fuseline_last_error,--no-undefined,--as-needed
  LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
set_target_properties(kernel_library PROPERTIES OUTPUT_NAME fuseline_kernels EXPORT_NAME kernels SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# The server's archive has no use for it, so it is installed only by name.
set(component COMPONENT kernels EXCLUDE_FROM_ALL)
set(package lib/cmake/FuselineKernels)
write_basic_package_version_file(FuselineKernelsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS kernel_library EXPORT FuselineKernels LIBRARY DESTINATION lib ${component} INCLUDES DESTINATION include)
install(FILES include/fuseline_kernels.h DESTINATION include ${component})
install(EXPORT FuselineKernels NAMESPACE Fuseline:: FILE FuselineKernelsConfig.cmake DESTINATION ${package} ${component})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/FuselineKernelsConfigVersion.cmake DESTINATION ${package} ${component})
