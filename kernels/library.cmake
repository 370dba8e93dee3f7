# The C API as a shared library that needs nothing else, for find_package(FuselineKernels). See docs/library.md.
include(CMakePackageConfigHelpers)

c_library(kernel_library)
set_target_properties(kernel_library PROPERTIES OUTPUT_NAME fuseline_kernels EXPORT_NAME kernels SOVERSION 1)

# The server's archive has no use for it, so it is installed only by name.
set(component COMPONENT kernels EXCLUDE_FROM_ALL)
set(package lib/cmake/FuselineKernels)
write_basic_package_version_file(FuselineKernelsConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS kernel_library EXPORT FuselineKernels LIBRARY DESTINATION lib ${component} INCLUDES DESTINATION include)
install(FILES include/fuseline_kernels.h DESTINATION include ${component})
install(EXPORT FuselineKernels NAMESPACE Fuseline:: FILE FuselineKernelsConfig.cmake DESTINATION ${package} ${component})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/FuselineKernelsConfigVersion.cmake DESTINATION ${package} ${component})
