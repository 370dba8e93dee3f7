target_sources(fuseline_kernels PRIVATE database.cc database_text.cc lookup.cc)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS built_in.txt)
file(READ built_in.txt built_in)
file(CONFIGURE OUTPUT built_in.inc CONTENT "R\"(@built_in@)\"\n" @ONLY)
set_source_files_properties(database_text.cc TARGET_DIRECTORY fuseline_kernels PROPERTIES
  INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
