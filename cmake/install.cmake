# What `cmake --install` puts under its prefix, and CPack into an archive. See docs/install.md.

# The folders are fixed, as the program finds its libraries and certificates from its own place.
set(installed_rpath "$ORIGIN/../lib/fuseline")
install(TARGETS fuseline RUNTIME DESTINATION bin)
install(DIRECTORY proto/ DESTINATION share/fuseline/proto FILES_MATCHING PATTERN "*.proto")
install(FILES LICENSE README.md DESTINATION share/doc/fuseline)
install(DIRECTORY docs DESTINATION share/doc/fuseline)

# A conda environment is not meant to outlive the build, so its libraries are installed with the program.
# Those of any other origin are left to whoever supplied them.
get_target_property(grpc_library gRPC::grpc++ LOCATION)
cmake_path(GET grpc_library PARENT_PATH library_folder)
if(EXISTS ${library_folder}/../conda-meta)
  # The build's own path makes room in the file. It is then replaced whole, since conda's compiler adds to it.
  set_target_properties(fuseline PROPERTIES BUILD_RPATH ${installed_rpath} INSTALL_RPATH ${installed_rpath})
  get_property(nvjpeg_folder GLOBAL PROPERTY FUSELINE_NVJPEG_FOLDER)
  install(CODE "
    cmake_path(ABSOLUTE_PATH CMAKE_INSTALL_PREFIX OUTPUT_VARIABLE prefix)
    set(prefix \"\$ENV{DESTDIR}\${prefix}\")
    file(RPATH_SET FILE \"\${prefix}/bin/fuseline\" NEW_RPATH [[${installed_rpath}]])
    execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${CMAKE_COMMAND}\" -E env \"STRIP=${CMAKE_STRIP}\"
      \"${PROJECT_SOURCE_DIR}/scripts/bundle\" \"$<TARGET_FILE:fuseline>\" \"\${prefix}\"
      \"${CMAKE_CUDA_COMPILER}\" \"${nvjpeg_folder}\")")
else()
  set_target_properties(fuseline PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

if(FUSELINE_CUDA)
  set(CPACK_SYSTEM_NAME linux-x86_64-cuda)
elseif(FUSELINE_HIP)
  set(CPACK_SYSTEM_NAME linux-x86_64-rocm)
else()
  set(CPACK_SYSTEM_NAME linux-x86_64-cpu)
endif()
set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_CHECKSUM SHA256)
set(CPACK_ARCHIVE_UID 0)
set(CPACK_ARCHIVE_GID 0)
include(CPack)
