# Each file becomes a string in ui_files.inc. That is written while configuring, so that clang-tidy finds it.
set(entries "")
foreach(name index.html icon.svg page.css results.css api.js dom.js images.js kernels.js main.js models.js
             results.js tasks.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
  file(READ ${name} body)
  string(APPEND entries "{\"/ui/${name}\", R\"embedded(${body})embedded\"},\n")
endforeach()
file(CONFIGURE OUTPUT ui_files.inc CONTENT "@entries@" @ONLY)

fuseline_library(ui page.cc)
target_include_directories(fuseline_ui PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
